"""A host project with an `AdminSite` of its own."""

import re
from types import ModuleType

import pytest
from django.contrib import admin
from django.urls import include, path

from sessions_app.admin import register
from sessions_app.declarations.host_checks import check_console
from tests.support.scenes import one_of_everything


@pytest.fixture
def mount(settings):
    def mount(**sites):
        settings.ROOT_URLCONF = urls = ModuleType("urls")
        urls.urlpatterns = [path(f"{prefix}/", site.urls) for prefix, site in sites.items()]
        urls.urlpatterns += [path("", include("sessions_app.urls"))]

    yield mount
    register(admin.site)


@pytest.mark.parametrize("name", ["admin", "ops"])
def test_a_check_says_how_to_get_the_console(mount, name):
    mount(ops=admin.AdminSite(name))

    (warning,) = check_console()

    assert "sessions_app.admin.register(site)" in warning.hint


@pytest.mark.parametrize("others", [{}, {"admin": admin.site}], ids=["alone", "beside the default site"])
def test_every_page_is_there_and_links_only_within_that_site(mount, admin_client, others):
    register(site := admin.AdminSite("ops"))
    mount(ops=site, **others)

    pages = [admin_client.get(f"/ops/sessions_app/{address}") for address in one_of_everything()]

    assert (check_console(), {page.status_code for page in pages}) == ([], {200})
    links = {link for page in pages for link in re.findall(r'(?:href|src|action|hx-\w+)="/(\w+)/', page.text)}
    assert links == {"ops", "static", "api"}
