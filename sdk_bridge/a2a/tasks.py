"""Converting the report of a served turn to an A2A task, stream events or a push notification. No I/O."""

from typing import Any

from a2a import types as pb

from sdk_bridge import jsontext
from sdk_bridge.remote import OutboundPost
from sdk_bridge.reports import Phase, Report, Status, Subscriber

from . import wire
from .versions import TOKEN_HEADER, Version

STATES = {
    Phase.QUEUED: pb.TaskState.TASK_STATE_SUBMITTED,
    Phase.WORKING: pb.TaskState.TASK_STATE_WORKING,
    Phase.ASKING: pb.TaskState.TASK_STATE_INPUT_REQUIRED,
    Phase.COMPLETED: pb.TaskState.TASK_STATE_COMPLETED,
    Phase.FAILED: pb.TaskState.TASK_STATE_FAILED,
    Phase.CANCELLED: pb.TaskState.TASK_STATE_CANCELED,
}
CONTENT_TYPES = {Version.V1_0: "application/a2a+json", Version.V0_3: "application/json"}


def task_of(report: Report) -> pb.Task:
    history = [
        _message(report, said.id, [wire.text_part(said.text)], is_callers=said.is_callers) for said in report.history
    ]
    files = [{"name": name, "leftOut": what} for name, what in report.left_out]
    return pb.Task(
        id=report.turn_id,
        context_id=report.session_name,
        status=_status(report),
        artifacts=_artifacts(report.status),
        history=history,
        metadata={"attachments": files} if files else None,
    )


def whole_event(report: Report, version: Version) -> Any:
    """Return the whole task as one event: for the response to a message, a stream's first event, or a push."""
    return wire.write(pb.StreamResponse(task=task_of(report)), version)


def update_events(report: Report, version: Version, *, is_last: bool) -> list[Any]:
    """Return the stream events that announce the report's status: any artifacts, and then the status update."""
    ids: dict[str, Any] = {"task_id": report.turn_id, "context_id": report.session_name}
    artifacts = (
        pb.TaskArtifactUpdateEvent(**ids, artifact=each, last_chunk=True) for each in _artifacts(report.status)
    )
    status = wire.write(
        pb.StreamResponse(status_update=pb.TaskStatusUpdateEvent(**ids, status=_status(report))), version
    )
    if version is Version.V0_3:
        status["final"] = is_last
    return [*(wire.write(pb.StreamResponse(artifact_update=each), version) for each in artifacts), status]


def push_of(to: Subscriber, report: Report) -> OutboundPost:
    """Build a push notification. It holds the whole task, so the receiver needs no earlier push."""
    version = Version.of_dialect(to.dialect)
    headers = {
        "Content-Type": CONTENT_TYPES[version],
        "Authorization": to.credentials and f"{to.scheme} {to.credentials}",
        TOKEN_HEADER: to.token,
    }
    return OutboundPost(to.url, whole_event(report, version), {name: each for name, each in headers.items() if each})


def config_of(task_id: str, subscriber: Subscriber) -> pb.TaskPushNotificationConfig:
    config = pb.TaskPushNotificationConfig(
        id=subscriber.name, task_id=task_id, url=subscriber.url, token=subscriber.token
    )
    if subscriber.scheme:
        config.authentication.scheme, config.authentication.credentials = subscriber.scheme, subscriber.credentials
    return config


def _status(report: Report) -> pb.TaskStatus:
    status, written = report.status, pb.TaskStatus(state=STATES[report.status.phase])
    written.timestamp.FromDatetime(status.at)
    if question := status.question:
        choices = [wire.data_part({"choices": list(question.choices)})] if question.choices else []
        written.message.CopyFrom(_message(report, question.id, [wire.text_part(question.text), *choices]))
    elif status.note:
        written.message.CopyFrom(_message(report, f"{report.turn_id} {status.key}", [wire.text_part(status.note)]))
    return written


def _artifacts(status: Status) -> list[pb.Artifact]:
    if not (status.outcome and status.outcome.ok):
        return []
    output = status.outcome.output
    part = wire.text_part(jsontext.as_text(output)) if isinstance(output, str | None) else wire.data_part(output)
    return [pb.Artifact(artifact_id="answer", name="answer", parts=[part])]


def _message(report: Report, message_id: str, parts: list[pb.Part], *, is_callers: bool = False) -> pb.Message:
    role = pb.Role.ROLE_USER if is_callers else pb.Role.ROLE_AGENT
    return pb.Message(
        message_id=message_id, task_id=report.turn_id, context_id=report.session_name, role=role, parts=parts
    )
