import os
from types import SimpleNamespace

import pytest
from django.conf import settings as django_settings
from django.core.cache import cache
from django.db import connections
from django.test import Client, TransactionTestCase
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from rest_framework.authtoken.models import Token

pytest.register_assert_rewrite("tests.support")  # so that a helper's failed check shows what differs

from sdk_bridge.copilot.runtime import Runtime
from sdk_bridge.testing import ScriptedModel
from sessions_app.engine.advance.supervisor import Reach
from tests.support import a2a_peer, ag_ui, browser, clis, eve, mcp_servers, overhead, packaging
from tests.support.network import keep_to_loopback
from tests.support.servers import Postgres, Redis
from tests.support.shop import Shop

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")
TransactionTestCase._fixture_teardown = overhead.empty_tables


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="keep the test database on PostgreSQL, not SQLite")
    parser.addoption("--quick", action="store_true", help="only the tests that need no runtime, browser or server")


def pytest_configure(config):
    if "PYTEST_XDIST_WORKER" in os.environ:
        return
    if not config.getoption("--quick"):
        for version in clis.EVERY:
            clis.cli(version)
        for version in eve.VERSIONS:
            eve.install(version)
        mcp_servers.everything()
        ag_ui.client_folder()
        a2a_peer.old_sdk()
        browser.axe_script()
        packaging.wheelhouse()
    keep_to_loopback()


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if item.get_closest_marker("postgres"):
            return config.getoption("--postgres")
        return not (config.getoption("--quick") and needs_programs(item))

    items[:] = sorted(filter(is_wanted, items), key=lambda item: not item.get_closest_marker("long"))


def pytest_collection_finish():
    overhead.spare_imports_from_collection()


def needs_programs(item):
    has_runtime = "layover" in item.fixturenames and not item.get_closest_marker("no_runtime")
    return has_runtime or item.get_closest_marker("programs")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"A skipped test is a failed one: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres():
    with Postgres("fsync=off") as server:
        yield server


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request):
    if request.config.getoption("--postgres"):
        database = django_settings.DATABASES["default"]
        port = request.getfixturevalue("postgres").port
        database.update(ENGINE="django.db.backends.postgresql", NAME="layover", USER="layover", OPTIONS={})
        database.update(HOST="127.0.0.1", PORT=port, CONN_MAX_AGE=None)
        database["TEST"]["NAME"] = None
        connections["default"].close()
        del connections["default"]


@pytest.fixture
def model():
    with ScriptedModel(strict=True) as scripted:
        yield scripted


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def configure(settings):
    def configure(**options):
        settings.LAYOVER = {**settings.LAYOVER, **options}

    return configure


@pytest.fixture(scope="module")
def version(request):
    """The CLI that `layover` runs. Parametrise it indirectly."""
    return getattr(request, "param", clis.CURRENT)


@pytest.fixture
def chosen_cli(request, version, configure):
    has_none = request.node.get_closest_marker("no_runtime")
    configure(COPILOT_CLI_PATH="/this-test-has-no-runtime" if has_none else str(clis.cli(version)))


@pytest.fixture
def layover(chosen_cli, version, layover):
    layover.model.strict = version not in clis.OLD  # their own requests have keys that providers refuse
    return layover


@pytest.fixture
def supervisor(layover):
    return layover.worker.supervisor


@pytest.fixture
def stopping(layover):
    """The worker's stop signal. `clear` stands for a new worker's start."""
    signal = layover.worker.stopping
    signal.clear = signal.__init__
    yield signal
    signal.clear()


@pytest.fixture
def switch_cli(supervisor, configure):
    def switch_cli(path):
        supervisor.stop()
        configure(COPILOT_CLI_PATH=str(path))

    yield switch_cli
    supervisor.stop()


@pytest.fixture
def without_gateway(layover, supervisor, switch_cli, monkeypatch):
    """The runtime makes the model's requests itself, as it does for GitHub's models."""
    layover.model.strict = False
    switch_cli(clis.cli())
    with monkeypatch.context() as patch:
        patch.setattr(Reach, "start", lambda reach: Runtime(clis.cli()))
        yield SimpleNamespace(end=lambda: (patch.undo(), supervisor.stop()))


@pytest.fixture
def tamper(switch_cli, tmp_path, version):
    return lambda fault, argument=None: switch_cli(clis.tampered(tmp_path, fault, argument, version))


@pytest.fixture
def api_as():
    class JSONClient(Client):
        def post(self, path, data="", **extra):
            return super().post(path, data, content_type="application/json", **extra)

    return lambda user: JSONClient(headers={"Authorization": f"Bearer {Token.objects.create(user=user).key}"})


@pytest.fixture
def api(layover, api_as, admin_user):
    return api_as(admin_user)


@pytest.fixture(autouse=True)
def empty_cache():
    cache.clear()
