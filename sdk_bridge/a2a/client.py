"""The client that calls a remote A2A agent."""

from collections.abc import Callable
from typing import Any

import httpx
from a2a import types as pb
from a2a.utils import errors

from sdk_bridge import http, jsontext
from sdk_bridge.remote import (
    AnswerRefused,
    AnswerUnconfirmed,
    MayHaveStarted,
    Outcome,
    Receipt,
    RemoteError,
    RemoteLost,
    RemoteMismatch,
    RemoteStatus,
    ReplyTo,
    is_session_id,
)
from sdk_bridge.remote_interface import RemoteClient

from . import card, card_cache, results, wire
from .chunks import ChunkJoiner
from .versions import HEADER, PUSH_ROUTE, SPOKEN, Version

MAX_CARD_BYTES = 2**20
MAX_REPLY_BYTES = 32 * 2**20
# Timeouts for sending a message. The SDK's server delays even a non-blocking send until its agent reports a status.
START_SECONDS, ANSWER_SECONDS = 300.0, 30.0
RECENT_MESSAGES, WHOLE_HISTORY = 10, 100_000
RECENT_TASKS = 100
ERRORS = {code: kind for kind, code in errors.JSON_RPC_ERROR_CODE_MAP.items()}
AGENTS_FAULTS = errors.InternalError, errors.InvalidAgentResponseError  # errors from after the agent started
CANNOT_FIND = "The answer to the request was lost, and its tasks cannot be listed."
ANSWER_IN_JSON = "\n\nAnswer with JSON that matches this JSON Schema: "


class Refused(RemoteError):
    """A JSON-RPC error from the callee. `kind` is the error's class in the A2A SDK."""

    def __init__(self, error: dict[str, Any], *, transient: bool, was_sent: bool = True) -> None:
        code, words = jsontext.as_text(error.get("code"))[:20], jsontext.as_text(error.get("message"))[:500]
        super().__init__(f"It answered with the error {code}", quote=words, transient=transient, was_sent=was_sent)
        self.kind = ERRORS.get(error["code"]) if type(error.get("code")) is int else None


class Unanswered(RemoteError):
    """The callee received the request, and did not answer before the read timeout."""


class A2AClient(RemoteClient):
    """A client for one A2A agent.

    It reads the agent card at most once, so make a new client for each operation. Starting, finding, cancelling and
    probing bypass the card cache, while polls and answers use it.
    """

    may_start_twice = True

    def __init__(self, url: str, *, token: str = "", basic_auth: tuple[str, str] | None = None) -> None:
        self._card_url = card.address_of(url)
        self._credentials = token, basic_auth
        self._card_key = self._card_url, hash(self._credentials)  # a card may depend on the credentials
        self._agreement: card.Agreement | None = None

    def probe(self) -> str:
        card_cache.forget(self._card_key)
        return ", ".join([f"A2A {self._agreed.version.text}", *self._agreed.capabilities])

    def create(self, message: str, *, operation_id: str, reply_to: ReplyTo | None, schema: Any) -> Receipt:
        card_cache.forget(self._card_key)
        text = message + ANSWER_IN_JSON + jsontext.dumps(schema) if schema else message
        request, metadata = _send_request(text, operation_id), {"outputSchema": schema} if schema else {}
        if reply_to and self._agreed.pushes:
            config = request.configuration.task_push_notification_config
            config.id, config.url, config.token = reply_to.call_id, f"{reply_to.url}/{PUSH_ROUTE}", reply_to.token
            try:
                return self._start(request, metadata, calls_back=True)
            except Refused as refusal:  # if it refused the push URL, no task has started
                if refusal.kind not in (errors.InvalidParamsError, errors.PushNotificationNotSupportedError):
                    raise
            request.configuration.ClearField("task_push_notification_config")
        return self._start(request, metadata, calls_back=False)

    def find(self, operation_id: str, reply_to: ReplyTo | None) -> Receipt | None:
        """Find the task that an earlier `create` started, by its message id, among the agent's latest tasks.

        Sending the message again is not safe, since few agents deduplicate messages by id.
        """
        card_cache.forget(self._card_key)
        agreed = self._agreed
        if not wire.LIST.name_in(agreed.version):
            raise MayHaveStarted(CANNOT_FIND, transient=True)
        try:
            request = pb.ListTasksRequest(page_size=RECENT_TASKS, history_length=WHOLE_HISTORY)
            tasks = wire.read(pb.ListTasksResponse, self._call(wire.LIST, request)).tasks
        except (RemoteError, wire.Malformed) as error:  # a push may still name the task, or the outage may end
            raise MayHaveStarted(f"{CANNOT_FIND} {error}", transient=True) from None
        for task in tasks:
            if is_session_id(task.id) and any(each.message_id == operation_id for each in task.history):
                return Receipt(task.id, agreed.version, bool(reply_to and agreed.pushes), agreed.capabilities)
        return None

    def poll(self, session_id: str) -> RemoteStatus:
        return self.poll_with_pieces(session_id, list)

    def poll_with_pieces(self, session_id: str, pieces: Callable[[], list[Any]]) -> RemoteStatus:
        try:
            task = self._task(session_id)
        except http.TooLong as error:
            return RemoteStatus(obstacle=f"The remote agent's task is too large to take. {error}")
        chunks = ChunkJoiner(streams=self._agreed.streams, updates=lambda: results.artifact_updates(pieces()))
        return results.status_of_task(task, chunks)

    def reply(self, session_id: str, question_key: str, text: str, *, operation_id: str) -> None:
        """Send the answer to the callee's question, unless that question is closed or already has this answer.

        The callee would take a late or repeated message as the answer to its next question.
        """
        task = self._task(session_id)
        question = results.status_of_task(task, ChunkJoiner(streams=self._agreed.streams)).question
        has_answer = any(each.message_id == operation_id for each in task.history)
        if has_answer or not (question and question.is_same_as(question_key)):
            return
        request = _send_request(text, operation_id)
        request.message.task_id, request.message.context_id = task.id, task.context_id
        try:
            self._send(request, {"questionId": question.id} if question.id else {})
        except Unanswered as silence:
            raise AnswerUnconfirmed(str(silence)) from None
        except Refused as refusal:
            if refusal.transient or refusal.kind is errors.TaskNotFoundError:
                raise
            raise AnswerRefused(str(refusal)) from None

    def assemble(self, session_id: str, pieces: list[Any]) -> Outcome | None:
        try:
            streams = self._agreed.streams
        except RemoteError:  # the agent is gone, so its card cannot be read
            streams = True
        chunks = ChunkJoiner(streams=streams, updates=lambda: results.artifact_updates(pieces))
        return results.assembled(session_id, pieces, chunks)

    def cancel(self, session_id: str) -> None:
        card_cache.forget(self._card_key)  # use a fresh card, since a refused cancel is not retried
        try:
            self._call(wire.CANCEL, pb.CancelTaskRequest(id=session_id))
        except Refused as refusal:
            if refusal.kind not in (errors.TaskNotFoundError, errors.TaskNotCancelableError):
                raise

    def end(self, session_id: str) -> None:
        """Do nothing, since an A2A task does not have to be closed."""

    @property
    def _agreed(self) -> card.Agreement:
        """The interface chosen from the agent card, which is read on first use.

        This is no `cached_property`, because on Python 3.11 that holds one lock for all clients while it computes.
        """
        self._agreement = self._agreement or card_cache.recall(self._card_key) or self._read_card()
        return self._agreement

    def _read_card(self) -> card.Agreement:
        try:
            response, body = self._request(self._card_url, None, Version.V1_0, http.REQUEST_SECONDS)
        except RemoteError as error:
            transient = error.transient and not isinstance(error, http.TooLong)
            problem = f"Its agent card cannot be read. {error}"
            raise RemoteError(problem, code=error.error_code, transient=transient, was_sent=False) from None
        if not (reply := http.Reply(response.status_code, {})).ok or not isinstance(body, dict):
            problem = f"It has no agent card at {self._card_url} ({reply}{', and no JSON object' * reply.ok})."
            raise RemoteError(
                problem, code=reply.refusal().error_code, transient=reply.refusal().transient, was_sent=False
            )
        agreed = card.agree(body, self._card_url)
        card_cache.keep(self._card_key, agreed, response.headers.get("Cache-Control", ""))
        return agreed

    def _start(self, request: pb.SendMessageRequest, metadata: dict[str, Any], *, calls_back: bool) -> Receipt:
        try:
            event = self._send(request, metadata)
        except RemoteLost as error:  # a success that cannot be read
            raise MayHaveStarted(str(error)) from None
        except Refused as error:
            if error.kind in AGENTS_FAULTS and not error.transient:
                raise MayHaveStarted(str(error)) from None
            raise
        agreed = self._agreed
        if event.HasField("message"):
            status = results.status_of_message(event.message)
        elif is_session_id(event.task.id):
            status = results.status_of_task(event.task, ChunkJoiner(streams=agreed.streams))
        else:
            raise MayHaveStarted("It answered with neither a message nor a task that has a usable id.")
        return Receipt(event.task.id, agreed.version, calls_back, agreed.capabilities, status)

    def _send(self, request: pb.SendMessageRequest, metadata: dict[str, Any]) -> pb.StreamResponse:
        try:
            return wire.read_event(self._call(wire.SEND, request, metadata), self._agreed.version)
        except (wire.Malformed, http.TooLong) as error:  # the message arrived, so a retry could double the work
            raise MayHaveStarted(f"Its answer cannot be read. {error}") from None

    def _task(self, task_id: str) -> pb.Task:
        try:
            found = self._call(wire.GET, pb.GetTaskRequest(id=task_id, history_length=RECENT_MESSAGES))
            task = wire.read_task(found, self._agreed.version)
        except wire.Malformed as error:
            raise RemoteLost(f"The remote agent's task cannot be read. {error}") from None
        except Refused as refusal:
            if refusal.kind is errors.TaskNotFoundError:
                raise RemoteLost("The remote agent no longer has the task.") from None
            raise
        if task.id != task_id:
            raise RemoteError("It answered with another task than the one that was asked for.")
        return task

    def _call(self, method: wire.Method, request: Any, metadata: dict[str, Any] | None = None) -> Any:
        """Make a JSON-RPC call, and return its result. `metadata` is added to the request's message."""
        agreed = self._agreed
        request.tenant = agreed.tenant
        params = wire.write_params(method, request, agreed.version)
        if metadata:
            params["message"]["metadata"] = metadata
        call = {"jsonrpc": "2.0", "id": 1, "method": method.name_in(agreed.version), "params": params}
        seconds = http.REQUEST_SECONDS
        if method is wire.SEND:
            seconds = ANSWER_SECONDS if request.message.task_id else START_SECONDS
        response, body = self._request(agreed.url, call, agreed.version, seconds)
        reply = http.Reply(response.status_code, body if isinstance(body, dict) else {})
        if "result" not in reply.fields and not reply.refusal().transient:  # its route or its version may have changed
            card_cache.forget(self._card_key)
        if isinstance(error := reply.fields.get("error"), dict):
            refusal = Refused(error, transient=reply.refusal().transient, was_sent=reply.refusal().was_sent)
            if refusal.kind is errors.VersionNotSupportedError:
                raise RemoteMismatch(f"Its card offers {agreed.version.text}, and Layover speaks {SPOKEN}. {refusal}")
            raise refusal
        if not reply.ok:
            raise reply.refusal()
        if "result" not in reply.fields:
            raise RemoteLost(f"It answered {reply} with no JSON-RPC result that can be read.")
        return reply.fields["result"]

    def _request(self, url: str, call: Any, version: Version, seconds: float) -> tuple[httpx.Response, Any]:
        """POST a JSON-RPC `call`, or without one GET the card. Return the response, and its JSON body or None."""
        method, body = ("POST", jsontext.dumps_well_formed(call)) if call else ("GET", None)
        with (
            http.failures_as_remote_errors(),
            http.client(*self._credentials, seconds) as client,
        ):
            try:
                with client.stream(method, url, content=body, headers={HEADER: version.text}) as response:
                    content = b"".join(http.chunks(response, MAX_REPLY_BYTES if call else MAX_CARD_BYTES))
            except httpx.ReadTimeout:
                raise Unanswered(f"It did not answer within {seconds:g} s.", transient=True) from None
        try:
            return response, jsontext.loads_bounded(content.decode("utf-8-sig"), nan_as_text=True)
        except ValueError:
            return response, None


def _send_request(text: str, message_id: str) -> pb.SendMessageRequest:
    message = pb.Message(message_id=message_id, role=pb.Role.ROLE_USER, parts=[wire.text_part(text)])
    return pb.SendMessageRequest(message=message, configuration=pb.SendMessageConfiguration(return_immediately=True))
