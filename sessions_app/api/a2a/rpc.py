"""A2A's JSON-RPC route. In A2A's terms, a session is a context and a turn is a task."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from a2a.utils import errors
from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from sdk_bridge import jsontext
from sdk_bridge.a2a import requests, tasks, wire
from sdk_bridge.a2a.protocol import NAME
from sdk_bridge.a2a.versions import HEADER, Version
from sdk_bridge.remote import RemoteFile, Terms
from sdk_bridge.reports import Report, Subscriber
from sessions_app import engine
from sessions_app.agents import Attachment
from sessions_app.api import bodies
from sessions_app.api.callee_view import CalleeView, served_agent
from sessions_app.engine import files
from sessions_app.engine.sessions import cancel_turn
from sessions_app.features.remote import subscribers
from sessions_app.features.remote.inbound import Inbound, Sender
from sessions_app.features.remote.outbox import address_policy
from sessions_app.features.remote.reports import report_of
from sessions_app.features.remote.statuses import StatusFollower
from sessions_app.models import Turn
from sessions_app.web.event_streams import KEEP_ALIVE, has_streams, place_for_stream
from sessions_app.web.stream_access import LOST

from .listing import list_tasks

# The A2A error for each of the REST API's error codes. Any other code becomes an InvalidRequestError.
KINDS: dict[str, type[errors.A2AError]] = {
    "invalid_json": errors.JSONParseError,
    **dict.fromkeys(["not_authenticated", "authentication_failed", "permission_denied"], errors.A2AError),
    **dict.fromkeys(["internal", "unavailable", "too_many_streams"], errors.InternalError),
}
OF_VERBS: dict[type[Exception], type[errors.A2AError]] = {
    engine.InvalidInput: errors.InvalidParamsError,
    engine.NotFound: errors.TaskNotFoundError,
    engine.Conflict: errors.UnsupportedOperationError,
}


class RPCView(CalleeView):
    body_limit = bodies.MAX_PROMPT_BODY_BYTES
    request_id: Any = None

    def post(self, request: Request, name: str) -> HttpResponseBase:
        agent, body = served_agent(name), bodies.parse(bodies.read_text(request, self.body_limit))
        self.request_id = requests.id_of(body)
        try:
            asked = requests.parse_request(body, request.headers.get(HEADER) or request.query_params.get(HEADER, ""))
            self.params, self.metadata, self.spoken = asked.params, asked.metadata, asked.version
            terms = Terms(NAME, asked.version, (asked.version.dialect,))
            self.sender = Sender(agent, str(request.user.pk), self.actor, terms)
            result = METHODS[asked.method](self)
        except engine.LayoverError as error:
            return Response(requests.error_body(self.request_id, OF_VERBS[type(error)](str(error))))
        except errors.A2AError as error:
            return Response(requests.error_body(self.request_id, error))
        return result if isinstance(result, HttpResponseBase) else Response(self._answer_with(result))

    def refusal(self, status: int, code: str, message: str) -> Response:
        """Make a JSON-RPC error response.

        A 400 is sent as a 200, since JSON-RPC's own code says as much. Any other status is kept, since it says more.
        """
        error = KINDS.get(code, errors.InvalidRequestError)(message, {"code": code})
        return Response(requests.error_body(self.request_id, error), 200 if status == 400 else status)

    def send(self) -> Any:
        history_length = requests.history_length(self.params.configuration)
        if self.params.configuration.return_immediately:
            return tasks.whole_event(report_of(self._take_message(), history_length), self.spoken)
        # The stream slot is reserved first, so that a 503 starts nothing.
        with place_for_stream(self.request._request, self.check_again) as respond:
            follower = StatusFollower(self._take_message(), history_length, until_asked=True)
            return respond(follower, partial(self._as_one_answer, follower), "application/json", self._lost_access())

    def stream(self) -> Any:
        history_length = requests.history_length(self.params.configuration)
        return self._events(lambda: StatusFollower(self._take_message(), history_length, until_asked=True))

    def subscribe(self) -> Any:
        if (turn := self.sender.turn(self.params.id)).ended_at:
            raise errors.UnsupportedOperationError(f"The task is {turn.state}, so nothing more will happen to it.")
        return self._events(lambda: StatusFollower(turn, None, until_asked=False))

    def get_task(self) -> Any:
        report = report_of(self.sender.turn(self.params.id), requests.history_length(self.params))
        return wire.write(tasks.task_of(report), self.spoken)

    def list_tasks(self) -> Any:
        return list_tasks(self.sender, self.params)

    def cancel(self) -> Any:
        turn = self.sender.turn(self.params.id)
        with suppress(engine.Conflict):  # it has ended, perhaps by an earlier cancel
            cancel_turn(turn, actor=self.actor)
        if (turn := self.sender.turn(self.params.id)).state != Turn.State.CANCELLED:
            raise errors.TaskNotCancelableError(f"The task is {turn.state}, so it cannot be cancelled.")
        return wire.write(tasks.task_of(report_of(turn, None)), self.spoken)

    def create_config(self) -> Any:
        turn = self.sender.turn(self.params.task_id)
        subscribers.subscribe(turn, subscriber := requests.subscriber_of(self.params, self.spoken, address_policy()))
        return self._config(turn, subscriber)

    def get_config(self) -> Any:
        turn = self.sender.turn(self.params.task_id)
        for each in subscribers.subscribers_of(turn):
            if self.params.id in (each.name, ""):
                return self._config(turn, each)
        raise errors.TaskNotFoundError(f"The task has no push configuration {self.params.id[:80]!r}.")

    def list_configs(self) -> Any:
        turn = self.sender.turn(self.params.task_id)
        configs = [self._config(turn, each) for each in subscribers.subscribers_of(turn)]
        return configs if self.spoken is Version.V0_3 else {"configs": configs, "nextPageToken": ""}

    def delete_config(self) -> Any:
        requests.check_id("id", self.params.id)
        subscribers.unsubscribe(self.sender.turn(self.params.task_id), self.params.id)
        return None if self.spoken is Version.V0_3 else {}

    def extended_card(self) -> Any:
        raise errors.UnsupportedOperationError("This agent has no extended card.")

    def _take_message(self) -> Turn:
        message, configuration = self.params.message, self.params.configuration
        text, given = requests.contents_of(message)
        wants_push = configuration.HasField("task_push_notification_config")
        push = configuration.task_push_notification_config
        inbound = Inbound(
            id=message.message_id,
            text=text,
            attachments=_readable(given),
            session_name=message.context_id,
            turn_id=message.task_id,
            question_id=jsontext.as_text(self.metadata.get("questionId")),
            schema=self.metadata.get("outputSchema"),
            subscriber=requests.subscriber_of(push, self.spoken, address_policy()) if wants_push else None,
        )
        return self.sender.turn(str(self.sender.send(inbound).id))

    def _events(self, follow: Callable[[], StatusFollower]) -> Any:
        if not has_streams(self.request._request):
            raise errors.UnsupportedOperationError("This server has no streams. Poll, or ask for push notifications.")
        with place_for_stream(self.request._request, self.check_again) as respond:
            follower = follow()
            return respond(
                follower, partial(self._as_events, follower), last_words=b"data: %s\n\n" % self._lost_access()
            )

    def _as_events(self, follower: StatusFollower, batch: list[Report]) -> bytes:
        events = []
        for report in batch:
            if report is follower.first:
                events.append(tasks.whole_event(report, self.spoken))
            else:
                events += tasks.update_events(report, self.spoken, is_last=follower.ends_with(report))
        lines = (f"data: {jsontext.dumps_as_ascii(self._answer_with(each))}\n\n" for each in events)
        return "".join(lines).encode() or KEEP_ALIVE

    def _as_one_answer(self, follower: StatusFollower, batch: list[Report]) -> bytes:
        """Encode the final report as one JSON-RPC response.

        Until it comes, blank lines keep the connection open, since JSON may begin with those.
        """
        if not (batch and follower.ends_with(batch[-1])):
            return b"\n"
        return jsontext.dumps(self._answer_with(tasks.whole_event(batch[-1], self.spoken))).encode()

    def _lost_access(self) -> bytes:
        return jsontext.dumps_as_ascii(self.refusal(401, "not_authenticated", LOST).data).encode()

    def _answer_with(self, result: Any) -> dict[str, Any]:
        return requests.result_body(self.request_id, result)

    def _config(self, turn: Turn, subscriber: Subscriber) -> Any:
        return wire.write(tasks.config_of(str(turn.id), subscriber), self.spoken)


METHODS: dict[wire.Method, Callable[[RPCView], Any]] = {
    wire.SEND: RPCView.send,
    wire.STREAM: RPCView.stream,
    wire.SUBSCRIBE: RPCView.subscribe,
    wire.GET: RPCView.get_task,
    wire.LIST: RPCView.list_tasks,
    wire.CANCEL: RPCView.cancel,
    wire.CREATE_CONFIG: RPCView.create_config,
    wire.GET_CONFIG: RPCView.get_config,
    wire.LIST_CONFIGS: RPCView.list_configs,
    wire.DELETE_CONFIG: RPCView.delete_config,
    wire.EXTENDED_CARD: RPCView.extended_card,
}


def _readable(given: list[RemoteFile]) -> list[files.ReadAttachment]:
    """Read a message's files, and refuse it if the model would get nothing of one, as the protocol asks."""
    try:
        attachments = [Attachment(file.name, file.data, file.media_type) for file in given]
    except ValueError as error:
        raise errors.InvalidParamsError(str(error)) from None
    for file in (read := files.read(attachments)):
        if not file.fields["form"]:
            raise errors.ContentTypeNotSupportedError(
                f"The file {file.name[:80]!r} is refused. {file.fields['left_out']}"
            )
    return read
