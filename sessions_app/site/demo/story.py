"""The demo's story. It plays the staff and the CI system, and checks each step as it goes."""

import json
import shlex
import time
from collections.abc import Callable
from typing import Any, TypeVar

import httpx
from django.contrib.auth.models import Permission, User
from rest_framework.authtoken.models import Token

from sessions_app import engine
from sessions_app.models import Call, Session, Turn

from . import agents
from .service import CLEAN_UP, Service

T = TypeVar("T")
PATIENCE_SECONDS = 120


class WentWrong(Exception):
    pass


class Story:
    def __init__(self, say: Callable[[str], object], service: Service) -> None:
        self._say, self._service = say, service

    def begin(self) -> None:
        """Play the first half, which leaves turns completed, failed, and parked on each kind of wait.

        One of them is on the watched server.
        """
        _admit_the_caller()
        orders = engine.start_session(agents.support, agents.ORDERS)
        engine.send_prompt(orders, agents.THANKS)
        returns = engine.start_session(agents.support, agents.RETURNS)
        doomed = engine.start_session(agents.support, agents.DOOMED)
        built = engine.start_session(agents.release, agents.BUILD_MAIN)
        refund = engine.start_session(agents.support, agents.REFUND)
        parked = engine.start_session(agents.release, agents.BUILD_RELEASE)
        self._expect("an event came before its wait", engine.deliver("paid:inv_1044", {"cents": 3900}), "early")
        self.collecting = engine.start_session(agents.billing, agents.COLLECT)
        reminding = engine.start_session(agents.billing, agents.REMIND)

        self._expect("parallel tools ran, and a second prompt followed", _ended(orders).output, "You are welcome.")
        self._expect("a provider's error failed its turn", _ended(doomed).state, "failed")
        self._expect_once("a remote agent's answer resumed its caller", returns, "The glass teapot")
        build = _waiting(built, Call.Kind.DEFERRED)
        self._expect("a reserved status was rejected", _post(build, {"status": "working"}).status_code, 400)
        verdicts = [_post(build, _completed("412 tests passed")).json()["verdict"] for _ in range(2)]
        self._expect("a callback came twice", verdicts, ["accepted", "duplicate"])
        self._expect_once("and resumed its turn once", built, "412 tests passed")
        self.approval = _waiting(refund, Call.Kind.PERMISSION)
        self.build = _waiting(parked, Call.Kind.DEFERRED)
        self.question = _waiting(_waiting(self.collecting, Call.Kind.AGENT).child, Call.Kind.QUESTION)
        self.timer = _waiting(reminding, Call.Kind.TIMER)
        _waiting(reminding, Call.Kind.EVENT)
        self.watched_approval = _waiting(_watched(self._service.ask(CLEAN_UP)), Call.Kind.PERMISSION)
        self._expect("another program's session showed here", self.watched_approval.name, "delete_branch")

    def curl(self) -> str:
        body = json.dumps(_envelope(self.build, _completed("release-2.4 is green")))
        url = self.build.callback_url
        return shlex.join(["curl", "-H", "Content-Type: application/json", "-d", body, url])

    def finish(self) -> None:
        engine.approve(self.approval, actor="the demo")
        self._expect_once("an approval let the refund run", self.approval.session, "Refunded 2499 cents")
        _post(self.build, _completed("release-2.4 is green"))
        self._expect_once("a callback resumed the parked build", self.build.session, "release-2.4 is green")
        engine.answer(self.question, "Green", actor="the demo")
        self._expect_once("an answer let a child session report to its parent", self.collecting, "chose: Green")
        engine.resolve(self.timer, actor="the demo")
        engine.deliver("paid:inv_1045", "1045 is paid", event_id=f"evt_{self.timer.id}")  # new for each run
        self._expect_once("an event and an early waking resumed a turn", self.timer.session, "1045 is paid")
        engine.approve(self.watched_approval, actor="the demo")
        self._expect_once(
            "an approval here let that session go on", self.watched_approval.session, "Deleted the branch"
        )

    def _expect_once(self, what: str, session: Session, result: str) -> None:
        turn = _ended(session)
        received = agents.model.requests_for(turn.prompt)[-1].text.count(result)
        self._expect(what, (turn.state, received), ("completed", 1))

    def _expect(self, what: str, found: object, expected: object) -> None:
        if found != expected:
            raise WentWrong(f"Checking that {what}: expected {expected!r}, found {found!r}.")
        self._say(f"  ok  {what}")


def _admit_the_caller() -> None:
    user, _ = User.objects.get_or_create(username="layover-demo-caller")
    delegate = Permission.objects.get(content_type__app_label="sessions_app", codename="delegate_session")
    user.user_permissions.add(delegate)
    Token.objects.filter(user=user).exclude(key=agents.CALLER_TOKEN).delete()
    Token.objects.get_or_create(user=user, key=agents.CALLER_TOKEN)


def _watched(remote_id: str) -> Session:
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not (session := Session.objects.with_remote_id(remote_id).first()):
        if time.monotonic() > give_up:
            raise WentWrong("The watched session has not been read in. See Runtimes.")
        time.sleep(0.05)
    return session


def _ended(session: Session) -> Turn:
    _wait(session, lambda: not Turn.objects.filter(session=session).open().exists())
    return session.turns.latest("number")


def _waiting(session: Session, kind: Call.Kind) -> Call:
    return _wait(session, session.calls.filter(kind=kind, state=Call.State.PENDING, due_at=None).first)


def _wait(session: Session, look: Callable[[], T | None]) -> T:
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        turn = session.turns.select_related("session").latest("number")
        if turn.state == Turn.State.FAILED and not look():
            raise WentWrong(f"{turn.prompt!r} failed: {turn.error}")
        if time.monotonic() > give_up:
            raise WentWrong(f"{turn.prompt!r} is still {turn.state}. {turn.session.last_error}")
        time.sleep(0.05)
    return found


def _completed(output: str) -> dict[str, Any]:
    return {"status": "termination", "kind": "session.completed", "output": output}


def _envelope(call: Call, event: dict[str, Any]) -> dict[str, Any]:
    return {"callId": str(call.id), "subagentName": call.name, "event": event}


def _post(call: Call, event: dict[str, Any]) -> httpx.Response:
    return httpx.post(call.callback_url, json=_envelope(call, event), trust_env=False, timeout=30)
