import pytest

from sdk_bridge.testing import Slow, call
from sessions_app import engine
from sessions_app.agents import tool
from sessions_app.models import Call, Turn
from sessions_app.origins.watched.models import WatchedSession
from tests.support import clis
from tests.support.headless import OldOwner
from tests.support.waiting import eventually
from tests.support.watcher import Watcher, calls_of, turn_of

pytestmark = [pytest.mark.programs, pytest.mark.no_runtime, pytest.mark.full]
on_protocol_2 = pytest.mark.parametrize("version", [clis.PROTOCOL_2], indirect=True)
RUNTIMES = "/admin/sessions_app/runtime/"


@pytest.fixture
def owner(server, layover):
    with OldOwner(server, layover.model) as program:
        yield program


@on_protocol_2
def test_protocol_2_is_watched(owner, watch, admin_client):
    owner.run(session := owner.create(), call("look", value=1), "Before.")
    watch()
    turn_of(session)
    owner.run(session, call("look", value=2), "After.")

    turns = [turn_of(session, number) for number in (1, 2)]
    assert [(turn.output, calls_of(turn)) for turn in turns] == [
        ("Before.", [("look", "succeeded", "<1>")]),
        ("After.", [("look", "succeeded", "<2>")]),
    ]
    assert all(turn.usage.input_tokens for turn in turns) and turns[0].session.protocol_version == 2
    page = admin_client.get(RUNTIMES).text
    assert "0.0.420" in page and "Cannot see requests for approval" in page


@on_protocol_2
def test_what_protocol_2_will_not_give_is_a_gap_until_it_does(server, owner, watch, admin_client):
    session, never_seen = owner.create(), owner.create()
    with Watcher(server):
        waiting = owner.ask(session, Slow(2, "Unseen."))
        page = f"/admin/sessions_app/session/{turn_of(session, state='running').session_id}/change/"
    waiting.result(30)
    owner.run(never_seen, "Unseen too.")
    for each in (session, never_seen):
        server.wait_until_written(each, "Unseen")
        owner.connection.request("session.destroy", {"sessionId": each})

    watch()

    turn_of(session, state="failed")
    assert "A gap" in admin_client.get(page).text
    eventually(lambda: "Not read yet: 2 sessions" in admin_client.get(RUNTIMES).text)

    for each in (session, never_seen):
        owner.resume(each)
        owner.run(each, "Again.")

    assert [turn_of(never_seen, number).output for number in (1, 2)] == ["Unseen too.", "Again."]
    eventually(lambda: "Again." in admin_client.get(page).text)
    assert "Unseen." in admin_client.get(page).text
    assert not WatchedSession.objects.filter(has_unread=True).exists()


@on_protocol_2
def test_protocol_2_takes_prompts_and_aborts_but_no_answers(owner, watch, admin_client):
    watch(steer=True)
    owner.run(session := owner.create(), "First.")
    ours = engine.send_prompt(turn_of(session).session, owner.model.script(Slow(20, "Never.")))
    turn_of(session, 2, "running")
    eventually(lambda: len(owner.model.requests) == 2)

    engine.cancel(ours.session)

    assert turn_of(session, 2, "cancelled").pk == ours.pk
    assert "Cannot answer a call" in admin_client.get(RUNTIMES).text


@pytest.mark.parametrize("version", [clis.EARLY_PROTOCOL_3], indirect=True)
def test_a_cli_that_pushes_its_requests_is_steered(owner, watch, layover):
    @tool
    def refund(value: int) -> str:
        return "<refunded>"

    watch(steer=True, tools=[refund])
    owner.ask(session := owner.create(), call("refund", value=1), "Done.")
    engine.approve(eventually(Call.objects.awaiting_approval().first))
    eventually(Call.objects.filter(watched__mode="served").exists)
    layover.work()

    assert calls_of(turn_of(session)) == [("refund", "succeeded", "<refunded>"), ("refund", "approved", None)]
    assert (Turn.objects.get().output, owner.model.requests[-1].results) == ("Done.", ["<refunded>"])
