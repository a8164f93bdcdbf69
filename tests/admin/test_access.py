"""Every route of the console and the API, walked with each single permission and with none."""

from io import StringIO

import pytest
from django.contrib.auth.models import Group, Permission
from django.core.management import call_command
from django.test import Client
from django.urls import URLResolver, get_resolver

from sessions_app.admin.actions import ACTIONS
from sessions_app.engine import log
from sessions_app.models import SearchEntry
from tests.support.console import CONSOLE, button, listed, said, tags, words
from tests.support.route_walk import (
    PERMISSIONS,
    SECRETS,
    api_rules,
    console_address,
    console_rules,
    crawl,
    new_scene,
    read_whole,
    tried,
)
from tests.support.rows import user_with, viewer

pytestmark = pytest.mark.no_runtime


@pytest.fixture
def scene(layover, shop):
    layover.use(shop.agent)
    return new_scene()


def routes(patterns, prefix=""):
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from routes(each.url_patterns, prefix + str(each.pattern))
        else:
            yield prefix + str(each.pattern), each


def leaks(response, permission):
    return [word for word, needs in SECRETS.items() if word in response.text and permission not in needs]


def test_every_route_has_a_rule(scene):
    found = list(routes(get_resolver().url_patterns))
    console = [
        each.name for address, each in found if address.startswith("admin/sessions_app/") or each.name == "app_list"
    ]
    api = [each for _, each in found if each.lookup_str.startswith("sessions_app.api.")]

    assert sorted(str(name).removeprefix("sessions_app_") for name in console) == sorted(console_rules(scene))
    assert sorted(each.name for each in api if "NowhereView" not in each.lookup_str) == sorted(api_rules(scene))


@pytest.mark.parametrize("permission", [None, *PERMISSIONS])
def test_the_console_shows_only_what_the_permission_allows_and_no_dead_link(scene, client, permission):
    client.force_login(user_with(permission))
    faults, to_visit = [], ["/admin/"]
    for name, rules in console_rules(scene).items():
        for args, query, needs in rules:
            address = console_address(name, args, query)
            response = read_whole(client.get(address, follow=True))
            if response.status_code not in ([200] if permission in needs else [403, 404]):
                faults.append((address, response.status_code))
            faults += [(address, word) for word in leaks(response, permission)]
            to_visit += [address] * (permission in needs)

    for address, response in crawl(client, to_visit):
        faults += [(address, response.status_code)] * (response.status_code not in (200, 204))
        faults += [(address, word) for word in leaks(response, permission) if "/admin/" in address]

    assert faults == []


@pytest.mark.parametrize("permission", [None, *PERMISSIONS])
def test_the_api_gives_only_what_the_permission_allows(scene, api_as, permission):
    api, faults = api_as(user_with(permission)), []
    for name, rules in api_rules(scene).items():
        for method, args, needs in rules:
            response = tried(api, name, method, args)
            if (response.status_code == 403) == (permission in needs) or response.status_code == 500:
                faults.append((name, response.status_code))
            faults += [(name, word) for word in leaks(response, permission) if name != "openapi"]

    assert faults == []


@pytest.mark.parametrize(
    "query", ["token__startswith=lcb_", "call__token__gt=l", "url__contains=l", "o=2", "all=", "id=1"]
)
@pytest.mark.parametrize(
    "name", ["session", "turn", "pendingcall", "delivery", "rejectedevent", "outboundcallback", "peer", "hook"]
)
def test_no_list_takes_a_lookup_or_an_order_that_it_does_not_offer(scene, client, name, query):
    client.force_login(viewer())

    response = client.get(f"{CONSOLE}{name}/?{query}")

    assert response.url == f"{CONSOLE}{name}/"
    assert said(response) == [f"This list has no filter or order “{query.partition('=')[0]}”."]


@pytest.mark.parametrize(
    ("permission", "name", "term", "count"),
    [
        ("approve_call", "pendingcall", "sesame", 0),
        ("approve_call", "pendingcall", "cents4711", 1),
        ("view_pendingcall", "pendingcall", "sesame", 0),
        ("view_delivery", "delivery", "sesame", 0),
        ("view_delivery", "delivery", "cents4711", 0),
        ("view_delivery", "delivery", "Refund", 3),
        ("view_outboundcallback", "outboundcallback", "sesame", 0),
        ("view_outboundcallback", "outboundcallback", "lcb_", 0),
        ("view_outboundcallback", "outboundcallback", "127.0.0.1", 1),
    ],
)
def test_a_search_finds_only_by_what_the_user_may_read(scene, client, permission, name, term, count):
    log.add_words(scene.session.pk, "sesame")
    for call in scene.calls:
        SearchEntry.objects.create(session=scene.session, call=call, words=" cents4711 ")
    client.force_login(user_with(permission))

    assert len(listed(client.get(f"{CONSOLE}{name}/", {"q": term}))) == count


def test_one_who_may_only_approve_opens_the_list_and_finds_only_approvals(scene, client):
    client.force_login(user_with("approve_call"))
    page = client.get(f"{CONSOLE}pendingcall/")

    assert [call.pk for call in listed(page)] == [scene.approval.pk]
    assert f"Approved {scene.approval}." in words(client.post(button(page, "approve", scene.approval), follow=True))
    (recent,) = [each["href"] for _, each in tags(client.get("/admin/")) if "/change/" in each.get("href", "")]
    assert "approved" in words(client.get(recent))


def test_the_ready_made_groups_each_do_their_job_and_keep_what_the_host_added(scene):
    call_command("create_groups", stdout=StringIO())
    extra = Permission.objects.get(codename="view_user")
    Group.objects.get(name="Layover viewer").permissions.add(extra)
    call_command("create_groups", stdout=StringIO())

    def can(group):
        (user := user_with()).groups.add(Group.objects.get(name=f"Layover {group}"))
        (client := Client()).force_login(user)
        assert len([each for _, each in tags(client.get(CONSOLE)) if each.get("href", "").count("/") == 4]) >= 8
        return {name for name in ACTIONS if client.get(f"{CONSOLE}session/act/{name}/").status_code != 403}

    assert (can("viewer"), can("approver"), can("operator")) == (
        set(),
        {"approve", "change", "deny", "answer"},
        set(ACTIONS),
    )
    assert extra in Group.objects.get(name="Layover viewer").permissions.all()
