"""The walk of every route, by a user with every permission whom STAFF_SESSIONS keeps to one tenant."""

import re
from datetime import timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from sessions_app.admin.actions import ACTIONS
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.engine import log
from sessions_app.models import Call, Hook, HungHandler, MCPListing, Peer, Session, Turn, Worker
from tests.support.console import CONSOLE, listed, said, tags, words
from tests.support.events import add_event
from tests.support.route_walk import (
    PERMISSIONS,
    api_rules,
    console_address,
    console_rules,
    new_scene,
    read_whole,
    tried,
)
from tests.support.rows import child_turn, ended_turn, failing_hook, parked_call, user_with
from tests.support.scenes import one_of_everything

pytestmark = pytest.mark.no_runtime

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def acme_only(user, sessions):
    return sessions if user.is_superuser else sessions.with_metadata(tenant="acme")


def shop_only(user, sessions):
    return sessions.filter(agent="shop")


def a_list(user, sessions):
    return list(sessions)


@pytest.fixture(autouse=True)
def staff(layover, shop, configure, client):
    layover.use(shop.agent)
    configure(STAFF_SESSIONS="tests.admin.test_narrowed_staff.acme_only")
    client.force_login(user := user_with(*PERMISSIONS))
    return user


def every_trouble():
    """Of other tenants."""
    one_of_everything("theirs")
    long_ago = timezone.now() - timedelta(minutes=10)
    outage = {"outage_since": long_ago, "outage_provider": "theirs.example", "last_error": "theirs"}
    for fields in (outage, {"last_error": "theirs"}, {"agent": "theirs"}):
        Session.objects.filter(pk=parked_call().session_id).update(due_at=long_ago, **fields)
    Peer.objects.filter(name="theirs").update(failure="theirs", failing_since=long_ago, failed_at=long_ago)
    HungHandler.objects.create(
        call=parked_call(name="theirs"), worker="w", lease_until=timezone.now() + timedelta(hours=1)
    )
    MCPListing.objects.create(
        key="k",
        session=ended_turn().session,
        agent="shop",
        name="theirs",
        asked_at=long_ago,
        failure="-",
        failing_since=long_ago,
    )
    failing_hook(turn := ended_turn("failed"), "theirs")
    add_event(turn, "assistant.usage", {"inputTokens": 7})


def test_no_page_count_or_list_changes_when_other_tenants_arrive(client, api_as, staff, admin_client, monkeypatch):
    def everything():
        pages = {address: read_whole(client.get(address, follow=True)) for address in addresses}
        pages |= {route: api.get(f"/api/v1/{route}") for route in ("sessions", "calls", "usage")}
        return {address: (words(page), UUID.findall(page.text)) for address, page in pages.items()}

    ours, api, now = new_scene(), api_as(staff), timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: now)
    Hook.objects.update(due_at=(tomorrow := now + timedelta(days=1)))
    Worker.objects.create(name="theirs", tasks=["layover.advance"], agents={"shop": {}}, alive_at=tomorrow)
    rules = console_rules(ours)
    addresses = [console_address(name, args, query) for name in rules for args, query, needs in rules[name] if needs]
    lists = [each for each in addresses if each.count("/") == 4 and "?" not in each]
    addresses += [f"{each}?q={term}" for each in lists for term in ("theirs", "go", "far.example")]
    addresses += [each["href"] for _, each in tags(client.get(CONSOLE)) if each.get("href", "").startswith(CONSOLE)]
    addresses = [each for each in addresses if "/runtime/" not in each]  # which are the site's
    before = everything()

    new_scene("globex")
    every_trouble()
    for session in Session.objects.exclude(pk__in=Session.objects.with_metadata(tenant="acme")):
        log.add_words(session.pk, "theirs")

    assert everything() == before
    assert len(before) > 100 and "the-prompt" in str(before)
    assert "theirs.example" in admin_client.get(CONSOLE).text


def test_another_tenants_row_is_like_one_that_does_not_exist(client, api_as, staff):
    def answers():
        for name, rules in console_rules(theirs).items():
            for args, query, _ in rules:
                if not name.startswith(("runtime", "app_list")) and (args or query):
                    address = console_address(name, args, query)
                    for response in (client.get(address), client.post(address, {"prompt": "-", "output": "-"})):
                        yield address, response.status_code, response.get("Location"), said(response)[-1:]
        for name, rules in api_rules(theirs).items():
            for method, args, _ in rules:
                if UUID.search(str(args)):
                    yield name, (response := tried(api, name, method, args)).status_code, response.text

    theirs, api = new_scene("globex"), api_as(staff)
    state = list(Call.objects.values()), list(Turn.objects.values())
    hidden = list(answers())
    assert (list(Call.objects.values()), list(Turn.objects.values())) == state

    Session.objects.all().delete()
    Peer.objects.all().delete()

    assert hidden == list(answers())
    assert len(hidden) > 200 and [each for each in hidden if each[1] == 200 and "?q=" not in each[0]] == []


@pytest.mark.parametrize(("name", "action"), [("session", "cancel"), ("pendingcall", "approve")])
def test_a_bulk_action_takes_only_the_tenants_rows(client, name, action):
    new_scene()
    theirs = new_scene("globex")
    ticked = [theirs.session.pk, theirs.approval.pk]

    assert client.post(f"{CONSOLE}{name}/", {"action": action, "_selected_action": ticked}).url == f"{CONSOLE}{name}/"
    across = client.post(f"{CONSOLE}{name}/", {"action": action, "select_across": "1"}, follow=True)

    rows = ACTIONS[action].model.objects.filter(pk__in=UUID.findall(across.text))
    assert {row.session.metadata["tenant"] for row in rows} == {"acme"}


def test_what_is_about_every_session_is_refused(api_as, staff, api):
    narrowed = api_as(staff)

    assert [each.get("/metrics").status_code for each in (narrowed, api)] == [403, 200]
    assert [each.post("/api/v1/events", {"key": "paid"}).status_code for each in (narrowed, api)] == [403, 202]
    assert api_as(user_with("add_session")).post("/agents/shop/eve/v1/session", {}).status_code == 403


def test_a_session_is_started_only_if_its_starter_could_see_it(client, api_as, staff):
    api = api_as(staff)
    for tenant in ("globex", "acme"):
        api.post("/api/v1/sessions", {"agent": "shop", "prompt": "Hi.", "metadata": {"tenant": tenant}})
        page = client.post(
            f"{CONSOLE}session/add/", {"agent": "shop", "prompt": "Hi.", "metadata": f'{{"tenant": "{tenant}"}}'}
        )
        assert ("you could not see such a session" in page.text) == (tenant == "globex")

    fields = {"agent": "shop", "prompt": "Hi.", "metadata": {"tenant": "acme"}, "owner": user_with().pk}
    assert api.post("/api/v1/sessions", fields).status_code == 403
    assert [each.metadata for each in Session.objects.all()] == [{"tenant": "acme"}] * 2
    assert len(listed(client.get(f"{CONSOLE}session/"))) == 2


@pytest.mark.parametrize("seen", ["parent", "child"])
def test_a_tree_shows_only_the_sessions_that_may_be_seen(client, configure, seen):
    configure(STAFF_SESSIONS="tests.admin.test_narrowed_staff.shop_only")
    child = child_turn(prompt="the-childs-task").session
    parked_call("question", turn=child.turns.get(), question="the-question")
    shown, hidden = (child.parent, child) if seen == "parent" else (child, child.parent)
    for session, agent in ((shown, "shop"), (hidden, "secret")):
        Session.objects.filter(pk=session.pk).update(agent=agent)

    page = client.get(f"{CONSOLE}session/{shown.pk}/change/")

    assert (str(hidden.pk)[:8] in page.text, "secret" in words(page)) == (False, False)


def test_a_function_that_is_wrong_shows_nothing(client, configure):
    configure(STAFF_SESSIONS="tests.admin.test_narrowed_staff.a_list")
    with pytest.raises(ImproperlyConfigured, match="must return a queryset"):
        client.get(f"{CONSOLE}session/")

    configure(STAFF_SESSIONS="tests.admin.test_narrowed_staff.mistyped")
    assert ["STAFF_SESSIONS" in each.msg for each in check_configuration() if each.is_serious()] == [True]
