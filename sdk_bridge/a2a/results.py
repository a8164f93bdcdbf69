"""Converting a callee's A2A tasks, messages and push notifications to protocol-neutral values. No I/O."""

from collections.abc import Iterable
from datetime import UTC
from itertools import groupby, pairwise
from typing import Any

from a2a import types as pb

from sdk_bridge import jsontext
from sdk_bridge.remote import Outcome, Progress, Question, RemoteStatus, Update

from . import wire
from .chunks import ChunkJoiner, could_continue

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


def status_of_task(task: pb.Task, chunks: ChunkJoiner) -> RemoteStatus:
    status = task.status
    if outcome := _outcome(task, chunks):
        return RemoteStatus(outcome)
    if status.state == State.TASK_STATE_AUTH_REQUIRED:
        return RemoteStatus(obstacle=_with_words(NEEDS_AUTHORIZATION, status.message))
    question = _question(status) if status.state == State.TASK_STATE_INPUT_REQUIRED else None
    return RemoteStatus(question=question, progress=_progress(status))


def status_of_message(message: pb.Message) -> RemoteStatus:
    """Return the finished status for an agent that answered at once with a message, and made no task."""
    return RemoteStatus(Outcome(True, _content(message.parts)))


def update_of(body: Any) -> Update:
    """Parse the body of a push notification. Raises `Malformed`."""
    event = _event_of(body)
    if event.HasField("artifact_update"):
        return Update(event.artifact_update.task_id, piece=body)
    if event.HasField("message"):
        return Update(event.message.task_id, Progress("working", _words(event.message.parts)))
    task = _task_in(event)
    if not task.HasField("status"):
        raise wire.Malformed("It has no status.")
    at = task.status.timestamp.ToDatetime(UTC) if task.status.HasField("timestamp") else None
    if not (outcome := _outcome(task, ChunkJoiner(streams=False))):
        return Update(task.id, _progress(task.status), at, is_stalled=task.status.state in STALLED)
    parts = [part for artifact in task.artifacts for part in artifact.parts]
    has_files = any(map(_is_file, [*parts, *task.status.message.parts]))
    may_have_chunks = any(could_continue(*pair) for each in task.artifacts for pair in pairwise(each.parts))
    is_whole = not outcome.ok or bool(parts and not has_files and not may_have_chunks)  # otherwise a worker polls
    return Update(task.id, _progress(task.status), at, outcome, is_whole, piece=None if is_whole else body)


def artifact_updates(pieces: Iterable[Any]) -> list[pb.TaskArtifactUpdateEvent]:
    return [event.artifact_update for event in map(_event_of, pieces) if event.HasField("artifact_update")]


def assembled(task_id: str, pieces: list[Any], chunks: ChunkJoiner) -> Outcome | None:
    """Rebuild a completed task's outcome from the `piece` of each update. Return None if they hold no result."""
    artifacts: dict[str, pb.Artifact] = {}
    ending = pb.Task()
    for event in map(_event_of, pieces):
        chunk = event.artifact_update
        if chunk.task_id == task_id and chunk.append and chunk.artifact.artifact_id in artifacts:
            artifacts[chunk.artifact.artifact_id].parts.extend(chunk.artifact.parts)
        elif chunk.task_id == task_id:
            artifacts[chunk.artifact.artifact_id] = chunk.artifact
        elif _task_in(event).id == task_id:
            ending = _task_in(event)
    if ending.artifacts:
        return _outcome(ending, chunks)
    ending.artifacts.extend(artifacts.values())
    output = _output(ending, chunks)
    return None if output is None else Outcome(True, {"warning": FROM_PUSHES, "result": output})


def _event_of(body: Any) -> pb.StreamResponse:
    return wire.read_event(body, wire.version_of_event(body))


def _task_in(event: pb.StreamResponse) -> pb.Task:
    if event.status_update.HasField("status"):
        return pb.Task(id=event.status_update.task_id, status=event.status_update.status)
    return event.task


def _outcome(task: pb.Task, chunks: ChunkJoiner) -> Outcome | None:
    state = task.status.state
    if state in FAILURES:
        words = _with_words(FAILURES[state], task.status.message)
        return Outcome(False, words, cancelled=state == State.TASK_STATE_CANCELED)
    return Outcome(True, _output(task, chunks)) if state == State.TASK_STATE_COMPLETED else None


def _output(task: pb.Task, chunks: ChunkJoiner) -> Any:
    """Return a task's output: its one artifact's content, or a list of named artifacts.

    Without artifacts, the output is the agent's last message.
    """
    said = _content(task.status.message.parts)
    if not (artifacts := [each for each in task.artifacts if each.parts]):
        last = task.history[-1] if task.history and task.history[-1].role == pb.Role.ROLE_AGENT else pb.Message()
        return _content(last.parts) if said is None else said
    named = [{"name": each.name or each.artifact_id, "content": _content(chunks.joined(each))} for each in artifacts]
    result = named if named[1:] else named[0]["content"]
    return result if said in (None, "", result) else {"message": said, "result": result}


def _content(parts: Iterable[pb.Part]) -> Any:
    """Return the parts' value, or a list if there are several. Consecutive text parts are joined as lines."""
    values: list[Any] = []
    for kind, run in groupby(parts, lambda part: part.WhichOneof("content")):
        if kind == "text":
            values.append("\n".join(part.text for part in run if part.text))
        elif kind == "data":
            values += map(wire.data_of, run)
        elif kind:
            values += (wire.file_of(part.filename, part.media_type, data=part.raw, url=part.url) for part in run)
    return values if values[1:] else next(iter(values), None)


def _is_file(part: pb.Part) -> bool:
    return part.WhichOneof("content") in ("raw", "url")


def _question(status: pb.TaskStatus) -> Question:
    offers = [part for part in status.message.parts if _choices(part)]
    words = _words(part for part in status.message.parts if part not in offers)
    asked_at = status.timestamp.ToJsonString() if status.HasField("timestamp") else ""
    return Question(status.message.message_id, words, _choices(offers[0]) if offers else (), asked_at)


def _choices(part: pb.Part) -> tuple[str, ...]:
    """Return the choices in a question's data part, as a Layover callee sends them, or () for any other part."""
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
