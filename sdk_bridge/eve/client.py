"""The client that calls an eve agent, or anything that serves eve's routes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

import httpx

from sdk_bridge import http, jsontext
from sdk_bridge.http import Reply
from sdk_bridge.remote import Receipt, RemoteError, RemoteMismatch, RemoteStatus, ReplyTo, is_session_id
from sdk_bridge.remote_interface import RemoteClient

from .requests import MAX_PROTOCOL, MISMATCH_CODE, UNVERSIONED
from .stream import read_stream

MAX_STREAM_BYTES = 64 * 2**20
QUIET_SECONDS = 3.0  # eve 0.27 never closes a stream, so a pause this long counts as its end


class EveClient(RemoteClient):
    def __init__(self, url: str, *, token: str = "", basic_auth: tuple[str, str] | None = None) -> None:
        self._url = f"{url.rstrip('/')}/eve/v1/session"
        self._credentials = token, basic_auth

    def create(self, message: str, *, operation_id: str, reply_to: ReplyTo | None, schema: Any) -> Receipt:
        """Start a session at the callee, and adapt the request after each refusal that says what to change.

        The oldest form is tried first: a new callee says what it wants, but an old one just never calls back.
        """
        body: dict[str, Any] = {"message": message, "mode": "task", "operationId": operation_id}
        if schema:  # every callee takes `{}` as a demand for JSON, and fails a prose answer
            body["outputSchema"] = schema
        if reply_to:
            names = {"callId": reply_to.call_id, "subagentName": reply_to.subagent_name}
            body["callback"] = {**names, "token": reply_to.token, "url": reply_to.url}
        while not (reply := self._post("", body)).ok:
            body = _adapted(body, reply)
        session_id, protocol = reply.fields.get("sessionId"), reply.fields.get("protocolVersion", 0)
        if not is_session_id(session_id):
            raise RemoteError(f"It answered {reply} with no usable sessionId, so it may be no eve agent.")
        # Without a callback, eve 1.x names no version, but only it refuses `mode`.
        assumed = body.get("protocolVersion", UNVERSIONED if "mode" in body else MAX_PROTOCOL)
        known = type(protocol) is int and UNVERSIONED <= protocol <= MAX_PROTOCOL
        return Receipt(str(session_id), protocol if known else assumed, calls_back="callback" in body)

    def poll(self, session_id: str) -> RemoteStatus:
        path = f"{_path(session_id)}/stream?follow=false&startIndex=0"
        with self._request("GET", path, None, QUIET_SECONDS) as response:
            if not response.is_success:
                raise Reply.read(response).refusal()
            return read_stream(_lines(response))

    def answer(self, session_id: str, approval_id: str, *, approved: bool) -> None:
        answers = [{"interactionId": approval_id, "optionId": "approve" if approved else "deny"}]
        self._post_unless_ended(_path(session_id), {"answers": answers, "idempotencyKey": f"answer:{approval_id}"})

    def cancel(self, session_id: str) -> None:
        self._post_unless_ended(f"{_path(session_id)}/cancel", {})

    def end(self, session_id: str) -> None:
        self._post_unless_ended(f"{_path(session_id)}/end", {"reason": "The caller's call has ended."})

    def _post_unless_ended(self, path: str, body: dict[str, Any]) -> None:
        """POST to a session's route, and ignore a 404 or a 409.

        Those mean that the session has already ended, or that eve 0.27 has no such route.
        """
        if not (reply := self._post(path, body)).ok and reply.status not in (404, 409):
            raise reply.refusal()

    def _post(self, path: str, body: dict[str, Any]) -> Reply:
        with self._request("POST", path, jsontext.dumps(body), http.REQUEST_SECONDS) as response:
            return Reply.read(response)

    @contextmanager
    def _request(self, method: str, path: str, body: str | None, quiet: float) -> Iterator[httpx.Response]:
        with (
            http.failures_as_remote_errors(),
            http.client(*self._credentials, quiet) as client,
            client.stream(method, self._url + path, content=body) as response,
        ):
            yield response


def _path(session_id: str) -> str:
    return f"/{quote(session_id, safe='')}"


def _adapted(body: dict[str, Any], refusal: Reply) -> dict[str, Any]:
    """Return the body to try after a refusal, or raise if no change can help.

    Each new body has lost a key, so the retries are few.
    """

    def without(key: str) -> dict[str, Any]:
        return {name: value for name, value in body.items() if name != key}

    if refusal.status == 409 and refusal.fields.get("code") == MISMATCH_CODE:
        theirs = refusal.fields.get("protocolVersion")
        if "mode" in body and type(theirs) is int and UNVERSIONED < theirs <= MAX_PROTOCOL:
            return {**without("mode"), "protocolVersion": theirs}
        raise RemoteMismatch(
            f"It speaks eve's remote protocol {jsontext.as_text(theirs)[:20]}, "
            f"and Layover speaks {UNVERSIONED} to {MAX_PROTOCOL}."
        )
    complaints = {"mode": "'mode'", "callback": "Invalid callback metadata", "operationId": "operationId"}
    for key, words in complaints.items():
        if refusal.status == 400 and key in body and words in refusal.error.partition("Accepted fields")[0]:
            return without(key)
    if refusal.status in (404, 405) and not refusal.error:
        raise RemoteError(f"It answered {refusal} on eve's route. Check its `url`, and its `protocol`.")
    raise refusal.refusal()


def _lines(response: httpx.Response) -> Iterator[Any]:
    """Yield each line of a stream as parsed JSON. Only a line feed ends a line, since text may hold a raw U+2028."""
    pending = bytearray()
    with suppress(httpx.ReadTimeout):
        for chunk in http.chunks(response, MAX_STREAM_BYTES):
            pending += chunk
            if b"\n" in chunk:
                *whole, pending = pending.split(b"\n")
                yield from map(_parsed, whole)
    yield _parsed(pending)


def _parsed(line: bytearray) -> Any:
    with suppress(ValueError):
        return jsontext.loads_bounded(line.decode())
    return None
