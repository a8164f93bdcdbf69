"""What a callee's tasks, messages and pushes mean to its caller. No I/O."""

from collections.abc import Iterable
from datetime import UTC
from itertools import groupby
from typing import Any

from a2a import types as pb

from sdk_bridge import jsontext
from sdk_bridge.remote import Outcome, Progress, Question, RemoteStatus, Update

from . import wire

State = pb.TaskState
FAILURES = {
    State.TASK_STATE_FAILED: "The remote agent's task failed.",
    State.TASK_STATE_REJECTED: "The remote agent rejected the task.",
    State.TASK_STATE_CANCELED: "The remote agent's task was cancelled.",
}
STALLED = (State.TASK_STATE_INPUT_REQUIRED, State.TASK_STATE_AUTH_REQUIRED)
NEEDS_AUTHORIZATION = "The remote agent needs an authorization that it does not have, so its task is being cancelled."
FROM_PUSHES = (
    "The remote agent completed its task, but that could not be fetched. "
    "This is put together from its notifications, so parts may be missing, repeated or out of order."
)


def status_of_task(task: pb.Task) -> RemoteStatus:
    status = task.status
    if outcome := _outcome(task):
        return RemoteStatus(outcome)
    if status.state == State.TASK_STATE_AUTH_REQUIRED:
        return RemoteStatus(obstacle=_with_words(NEEDS_AUTHORIZATION, status.message))
    question = _question(status) if status.state == State.TASK_STATE_INPUT_REQUIRED else None
    return RemoteStatus(question=question, progress=_progress(status))


def status_of_message(message: pb.Message) -> RemoteStatus:
    """An agent may answer at once, with no task."""
    return RemoteStatus(Outcome(True, _content(message.parts)))


def update_of(body: Any) -> Update:
    """Raises `Malformed`."""
    event = wire.read_event(body, wire.version_of_event(body))
    if event.HasField("artifact_update"):
        return Update(event.artifact_update.task_id, piece=body)
    if event.HasField("message"):
        return Update(event.message.task_id, Progress("working", _words(event.message.parts)))
    task = _task_in(event)
    if not task.HasField("status"):
        raise wire.Malformed("It has no status.")
    at = task.status.timestamp.ToDatetime(UTC) if task.status.HasField("timestamp") else None
    if not (outcome := _outcome(task)):
        return Update(task.id, _progress(task.status), at, is_stalled=task.status.state in STALLED)
    parts = [part for artifact in task.artifacts for part in artifact.parts]
    is_whole = not outcome.ok or bool(parts and not any(map(_is_file, [*parts, *task.status.message.parts])))
    return Update(task.id, _progress(task.status), at, outcome, is_whole, piece=None if is_whole else body)


def assembled(task_id: str, pieces: list[Any]) -> Outcome | None:
    """Of a completed task, from the `piece` of each update. None if they have nothing of its result."""
    artifacts: dict[str, pb.Artifact] = {}
    ending = pb.Task()
    for event in (wire.read_event(piece, wire.version_of_event(piece)) for piece in pieces):
        chunk = event.artifact_update
        if chunk.task_id == task_id and chunk.append and chunk.artifact.artifact_id in artifacts:
            artifacts[chunk.artifact.artifact_id].parts.extend(chunk.artifact.parts)
        elif chunk.task_id == task_id:
            artifacts[chunk.artifact.artifact_id] = chunk.artifact
        elif _task_in(event).id == task_id:
            ending = _task_in(event)
    if ending.artifacts:
        return _outcome(ending)
    ending.artifacts.extend(artifacts.values())
    output = _output(ending)
    return None if output is None else Outcome(True, {"warning": FROM_PUSHES, "result": output})


def _task_in(event: pb.StreamResponse) -> pb.Task:
    if event.status_update.HasField("status"):
        return pb.Task(id=event.status_update.task_id, status=event.status_update.status)
    return event.task


def _outcome(task: pb.Task) -> Outcome | None:
    state = task.status.state
    if state in FAILURES:
        words = _with_words(FAILURES[state], task.status.message)
        return Outcome(False, words, cancelled=state == State.TASK_STATE_CANCELED)
    return Outcome(True, _output(task)) if state == State.TASK_STATE_COMPLETED else None


def _output(task: pb.Task) -> Any:
    """One artifact's content, or a list of them by name. Without any, what the agent said last."""
    said = _content(task.status.message.parts)
    if not (artifacts := [each for each in task.artifacts if each.parts]):
        last = task.history[-1] if task.history and task.history[-1].role == pb.Role.ROLE_AGENT else pb.Message()
        return _content(last.parts) if said is None else said
    named = [{"name": each.name or each.artifact_id, "content": _content(each.parts)} for each in artifacts]
    result = named if named[1:] else named[0]["content"]
    return result if said in (None, "", result) else {"message": said, "result": result}


def _content(parts: Iterable[pb.Part]) -> Any:
    """Chunks are joined: text to text, and bytes to those of the same file. Several values give a list."""
    values: list[Any] = []
    for (kind, name, media_type), run in groupby(parts, _joined_by):
        if kind == "text":
            values.append("".join(part.text for part in run))
        elif kind == "data":
            values += map(wire.data_of, run)
        elif kind == "raw" and name:
            values.append(wire.file_of(name, media_type, data=b"".join(part.raw for part in run)))
        elif kind:
            values += (wire.file_of(name, media_type, data=part.raw, url=part.url) for part in run)
    return values if values[1:] else next(iter(values), None)


def _joined_by(part: pb.Part) -> tuple[str | None, str, str]:
    return part.WhichOneof("content"), *((part.filename, part.media_type) if _is_file(part) else ("", ""))


def _is_file(part: pb.Part) -> bool:
    return part.WhichOneof("content") in ("raw", "url")


def _question(status: pb.TaskStatus) -> Question:
    offers = [part for part in status.message.parts if _choices(part)]
    words = _words(part for part in status.message.parts if part not in offers)
    asked_at = status.timestamp.ToJsonString() if status.HasField("timestamp") else ""
    return Question(status.message.message_id, words, _choices(offers[0]) if offers else (), asked_at)


def _choices(part: pb.Part) -> tuple[str, ...]:
    """A Layover callee gives a question's choices as data."""
    match wire.data_of(part) if part.HasField("data") else None:
        case {"choices": [*choices], **others} if not others and all(isinstance(each, str) for each in choices):
            return tuple(choices)
    return ()


def _progress(status: pb.TaskStatus) -> Progress:
    name = State.Name(status.state) if status.state in State.values() else "unspecified"
    return Progress(name.removeprefix("TASK_STATE_").lower(), _words(status.message.parts))


def _with_words(sentence: str, message: pb.Message) -> str:
    return f"{sentence} It said: {words}" if (words := _words(message.parts)) else sentence


def _words(parts: Iterable[pb.Part]) -> str:
    def words(part: pb.Part) -> str:
        if _is_file(part):
            return f"[A file: {part.url or part.filename or part.media_type}]"
        return jsontext.as_text(wire.data_of(part)) if part.HasField("data") else part.text

    return "\n".join(map(words, parts)).strip()
