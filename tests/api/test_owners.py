"""Owners on the REST API, with the walk of every route as each of two."""

from decimal import Decimal

import pytest
from django.contrib.auth.models import AnonymousUser, Group, User
from django.test import Client
from rest_framework.authentication import BaseAuthentication

from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.agents import Refuse, ask_user, tool
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.models import Session
from tests.support.ag_ui import user as said
from tests.support.route_walk import ANYONE, api_rules, console_address, console_rules, new_scene, tried
from tests.support.rows import child_turn, fresh, parked_call, user_with
from tests.support.shop import agent_with, await_event, sub_agent

OPEN_TO_OWNERS = {
    "sessions",
    "session",
    "messages",
    "attachment",
    "turns",
    "cancel",
    "stream",
    "calls",
    "call",
    "approve",
    "deny",
    "answer",
}
NEVER_FOR_OWNERS = [
    "the-metadata",
    "the-event",
    "the-changed-",
    "the-folders-notice",
    "the-late-result",
    "the-hooks-error",
    "the-outcome",
    "-body",
    "-host",
    "lcb_",
]
SESSIONS = "/api/v1/sessions"


@pytest.fixture
def ana(layover):
    return user_with(staff=False)


@pytest.fixture
def ben(layover):
    return user_with(staff=False)


@tool(needs_approval=True, approver="owner")
def close(ticket: int) -> str:
    return f"Closed {ticket}."


def walk(api, scene):
    for name, rules in api_rules(scene).items():
        for method, args, needs in rules:
            if needs != ANYONE:
                yield (name, method, *args), tried(api, name, method, args)


@pytest.mark.no_runtime
@pytest.mark.parametrize("first", [0, 1])
def test_every_route_as_an_owner(layover, shop, api_as, client, ana, ben, first):
    layover.use(shop.agent)
    user, other = (ana, ben) if first else (ben, ana)
    ours, api = new_scene(owner=user), api_as(user)
    alone = dict(walk(api, ours))
    theirs = new_scene("globex", owner=other)
    own, foreign = dict(walk(api, ours)), dict(walk(api, theirs))

    shown = "".join(response.text for response in own.values())
    assert {key[0] for key, response in own.items() if response.status_code != 403} == OPEN_TO_OWNERS
    assert [word for word in NEVER_FOR_OWNERS if word in shown] == []
    assert [word for word in ("the-prompt", "the-answer", "the-question", "the-file") if word not in shown] == []
    assert [key for key in own if key[1] == "get" and own[key].text != alone[key].text] == []

    Session.objects.filter(owner=other).delete()
    absent = dict(walk(api, theirs))
    assert [
        key
        for key in foreign
        if (foreign[key].status_code, foreign[key].text) != (absent[key].status_code, absent[key].text)
    ] == []
    assert {foreign[key].status_code for key in foreign if key[0] in OPEN_TO_OWNERS and key[2:]} == {404}

    client.force_login(user)
    for name, rules in console_rules(ours).items():
        assert {client.get(console_address(name, args, query)).url[:13] for args, query, _ in rules} == {
            "/admin/login/"
        }


def test_an_owner_decides_only_what_is_marked_for_them(layover, shop, api_as, api, ana):
    scout = sub_agent("scout", ask_user)
    task = layover.model.script(call("ask_user", question="Which?"), "Found.")
    steps = [
        call("close", ticket=1),
        call("close", ticket=2),
        call("close", ticket=3),
        call("refund", cents=1),
        call("scout", message=task),
    ]
    turn, hers = layover.run(agent_with(close, scout, *shop.agent.tools), steps, owner=ana), api_as(ana)
    calls = {
        str((each["arguments"] or {"": ""}).popitem()[1]) + each["name"]: each
        for each in hers.get("/api/v1/calls?state=pending").json()["results"]
    }

    def post(key, verb, body=None, client=hers):
        return client.post(f"/api/v1/calls/{calls[key]['id']}/{verb}", body or {})

    assert [calls[key]["approver"] for key in ("1close", "refund", "Which?ask_user")] == ["owner", "staff", None]
    assert [post("refund", verb).status_code for verb in ("approve", "deny")] == [403, 403]
    assert post("1close", "approve", {"arguments": {"ticket": 9}}).status_code == 403
    assert [post("1close", "approve").status_code, post("2close", "deny").status_code] == [200, 200]
    assert post("3close", "approve", client=api).status_code == post("refund", "deny", client=api).status_code == 200
    assert ((late := post("3close", "deny")).status_code, "admin" in late.text) == (409, False)
    assert post("Which?ask_user", "answer", {"answer": "That."}).status_code == 200

    assert layover.resume(turn).state == "completed"
    assert [each[:8] for each in layover.model.requests[-1].results] == [
        "Closed 1",
        "The call",
        "Closed 3",
        "The call",
        "Found.",
    ]
    assert [each["id"] for each in hers.get(SESSIONS).json()["results"]] == [str(turn.session_id)]
    assert "admin" not in hers.get(f"{SESSIONS}/{turn.session_id}").text


def test_an_owner_reads_no_instructions_traceback_key_or_callback_url(layover, shop, api_as, api, ana):
    @tool
    def broken() -> None:
        raise ValueError("Traceback (most recent call last)")

    def everything(client):
        routes = ["", f"/{turn.session_id}", *(f"/{turn.session_id}/{end}" for end in ("messages", "events"))]
        return "".join(client.get(SESSIONS + route).text for route in routes) + client.get("/api/v1/calls").text

    agent = agent_with(broken, await_event, *shop.agent.tools, instructions="Secret orders.")
    turn = layover.run(
        agent,
        call("broken"),
        call("build"),
        Fail(400, "Cannot take: Secret orders."),
        owner=ana,
        metadata={"plan": "secret-plan"},
    )
    engine.resolve(job := turn.calls.last(), f"Posted to {job.callback_url}")
    assert layover.resume(turn).state == "failed"
    hidden = ["Traceback", "Secret orders", "secret-plan", "input_tokens"]

    hers, staffs = everything(api_as(ana)), everything(api)

    assert [(word in hers, word in staffs) for word in [*hidden, "lcb_"]] == [(False, True)] * 4 + [(False, False)]
    assert "The turn failed." in hers


def test_an_owner_reads_the_words_of_a_refusal(layover, api_as, ana):
    def configure(agent, session):
        raise Refuse("Your plan has run out.")

    turn = layover.run(agent_with(configure=configure), owner=ana)

    [shown] = api_as(ana).get(f"{SESSIONS}/{turn.session_id}").json()["turns"]
    assert (shown["error"], shown["is_refused"], shown["usage"]) == ("Your plan has run out.", True, {})


def refuse(user):
    raise Refuse("Not on your plan.")


@pytest.mark.no_runtime
@pytest.mark.parametrize(
    ("offer", "more", "status", "metadata"),
    [
        (True, {}, 201, {}),
        (lambda user: {}, {}, 201, {}),
        (lambda user: {"staff": user.is_staff}, {"metadata": {}}, 201, {"staff": False}),
        (True, {"metadata": {"tenant": "globex"}}, 403, None),
        (True, {"owner": "1"}, 403, None),
        (True, {"agent": "closed"}, 403, None),
        (True, {"agent": "nobody"}, 403, None),
        (lambda user: None, {}, 403, None),
        (refuse, {}, 403, None),
        (lambda user: Group.objects.none(), {}, 500, None),
    ],
)
def test_an_owner_starts_only_what_is_open_to_them(layover, api_as, ana, offer, more, status, metadata):
    layover.use(agent_with(serve_owners=offer))
    layover.use(sub_agent("closed"))

    response = api_as(ana).post(SESSIONS, {"agent": "shop", "prompt": "Hi.", **more})

    assert (response.status_code, "declared agents" in response.text) == (status, False)
    assert [(each.owner, each.metadata) for each in Session.objects.all()] == (
        [(ana, metadata)] if status == 201 else []
    )


@pytest.mark.no_runtime
@pytest.mark.parametrize(
    ("now", "status"),
    [
        ({"tenant": "acme", "limit": Decimal("1.50"), "added": 1}, 200),
        ({"tenant": "globex", "limit": Decimal("1.50")}, 403),
        ({"tenant": "acme"}, 403),
        (False, 403),
    ],
)
def test_an_owner_who_has_left_a_tenant_can_only_read_and_cancel(layover, api_as, ana, now, status):
    layover.use(agent_with(serve_owners=lambda user: {"tenant": "acme", "limit": Decimal("1.50")}, serve_chat=True))
    hers, run = api_as(ana), {"threadId": "t", "runId": "r"}
    session = Session.objects.get(pk=hers.post(SESSIONS, {"agent": "shop", "prompt": "Hi."}).json()["id"])
    hers.post("/agents/shop/ag-ui", run | {"messages": [said("Hi.")]}).close()
    by_our_code = engine.start_session("shop", "Hi.", owner=ana, metadata={"tenant": "initech"})
    child = child_turn(session.turns.get())
    Session.objects.filter(pk=child.session_id).update(owner=ana)
    question = parked_call("question", turn=child, question="Sure?")
    approval = parked_call("permission", turn=session.turns.get(), approver="owner")

    def post(route, body=None):
        (response := hers.post(route, body or {})).close()
        return 200 if response.status_code < 300 else response.status_code

    layover.use(agent_with(serve_owners=lambda user: now, serve_chat=True))

    assert post(f"{SESSIONS}/{session.pk}/turns", {"prompt": "More."}) == status
    assert post(f"/api/v1/calls/{question.pk}/answer", {"answer": "Yes"}) == status
    assert post(f"/api/v1/calls/{approval.pk}/approve") == status
    assert post("/agents/shop/ag-ui", run | {"messages": [said("More.")]}) == status
    assert post("/agents/shop/ag-ui", run | {"messages": []}) == post(f"{SESSIONS}/{session.pk}/cancel") == 200
    assert post(f"{SESSIONS}/{by_our_code.pk}/turns", {"prompt": "More."}) == 200


@pytest.mark.no_runtime
def test_two_owners_with_one_idempotency_key_never_meet(layover, api, ana, ben):
    agent = layover.use(agent_with())
    ids = [engine.start_session(agent, "Hi.", owner=each, idempotency_key="k").id for each in (ana, ben, None, ana.pk)]
    for_ben = api.post(SESSIONS, {"agent": "shop", "prompt": "Hi.", "owner": ben.pk}).json()

    assert (len(set(ids)), ids[0], for_ben["owner"]) == (3, ids[3], str(ben.pk))
    assert len(api.get(SESSIONS, {"owner": ben.pk}).json()["results"]) == 2


@pytest.mark.no_runtime
@pytest.mark.parametrize("owner", [AnonymousUser(), User(), Group(pk=1), True, "ana", "\0", 10**6, 10**30])
def test_an_owner_must_be_a_user(layover, ana, owner):
    with pytest.raises(engine.InvalidInput, match="The owner must be"):
        engine.start_session(layover.use(agent_with()), "Hi.", owner=owner)


def test_deleting_a_user_deletes_no_work(layover, ana, ben, api_as):
    turn = layover.run(agent_with(close), call("close", ticket=1), owner=ana)
    engine.start_session("shop", "Another.", owner=ben)

    ana.delete()

    assert fresh(turn.session).owner is None
    assert api_as(ben).get(f"{SESSIONS}/{turn.session_id}").status_code == 404
    engine.approve(turn.calls.get())
    assert layover.resume(turn).state == "completed"


def nothing(user, sessions):
    return sessions.none()


@pytest.mark.no_runtime
def test_staff_who_own_a_session_outside_their_scope_are_its_owner_and_no_more(layover, configure, api_as):
    configure(STAFF_SESSIONS="tests.api.test_owners.nothing")
    scene = new_scene(owner=(staff := user_with("view_session", "approve_call")))
    api = api_as(staff)

    assert api.get(f"{SESSIONS}/{scene.session.pk}").json()["metadata"] == {}
    assert api.post(f"/api/v1/calls/{scene.approval.pk}/approve").status_code == 403
    assert api.get(f"{SESSIONS}/{scene.session.pk}/events").status_code == 404


class HostsBearer(BaseAuthentication):
    def authenticate(self, request):
        user = User.objects.filter(
            username=request.headers.get("Authorization", "").removeprefix("Bearer jwt.")
        ).first()
        return user and (user, None)


@pytest.mark.no_runtime
def test_the_hosts_own_authentication_works_beside_tokens(layover, configure, api, ana):
    def start(client, **headers):
        return client.post(
            SESSIONS, {"agent": "shop", "prompt": "Hi."}, "application/json", headers=headers
        ).status_code

    layover.use(agent_with(serve_owners=True))
    (browser := Client(enforce_csrf_checks=True)).force_login(ana)
    browser.cookies["csrftoken"] = csrf = "a" * 32
    assert browser.get(SESSIONS).status_code == 401

    configure(
        API_AUTHENTICATION=["rest_framework.authentication.SessionAuthentication", "tests.api.test_owners.HostsBearer"]
    )

    assert (start(browser), start(browser, x_csrftoken=csrf)) == (403, 201)
    assert [start(Client(), authorization=f"Bearer jwt.{name}") for name in (ana.username, "nobody")] == [201, 401]
    assert len(browser.get(SESSIONS).json()["results"]) == len(api.get(SESSIONS).json()["results"]) == 2


@pytest.mark.no_runtime
@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"approver": "owner"}, "would run without asking"),
        ({"approver": "user", "needs_approval": True}, "unknown approver"),
    ],
)
def test_an_approver_that_would_not_be_asked_is_a_system_check(layover, options, said):
    layover.use(agent_with(tool(**options)(close.function)))

    assert [said in each.msg for each in check_configuration() if each.is_serious()] == [True]
