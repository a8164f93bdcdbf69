import gc
import os
from types import SimpleNamespace

import pytest
from django.conf import settings as django_settings
from django.core.cache import cache
from django.db import connections, transaction
from django.test import Client
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from rest_framework.authtoken.models import Token

pytest.register_assert_rewrite("tests.support")  # so that a helper's failed check shows what differs

from sdk_bridge.copilot.runtime import Runtime
from sdk_bridge.testing import ScriptedModel
from sessions_app.origins.copilot.supervisor import NetworkMode
from tests.support import clis, database
from tests.support.network import keep_to_loopback
from tests.support.servers import Postgres, Redis
from tests.support.shop import Shop

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")

LONG_SECONDS = 900


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="keep the test database on PostgreSQL, not SQLite")
    parser.addoption("--quick", action="store_true", help="only the tests that need no runtime, browser or server")


def pytest_configure():
    if "PYTEST_XDIST_WORKER" not in os.environ:
        keep_to_loopback()


@pytest.hookimpl(tryfirst=True)
def pytest_itemcollected(item):
    """Add the marks that follow from a test's CLI version, and from the mark `long`."""
    version = getattr(item, "callspec", SimpleNamespace(params={})).params.get("version")
    if version in (clis.EARLY_PROTOCOL_3, clis.WHOLE):
        item.add_marker("full")
    if item.get_closest_marker("long"):
        item.add_marker(pytest.mark.timeout(LONG_SECONDS), append=False)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if item.get_closest_marker("postgres"):
            return config.getoption("--postgres")
        return not (config.getoption("--quick") and needs_programs(item))

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = sorted(filter(is_wanted, items), key=lambda item: not item.get_closest_marker("long"))


def pytest_report_header(config):
    return "database: PostgreSQL" if config.getoption("--postgres") else "database: SQLite; races need --postgres"


def pytest_collection_finish():
    """Spare the garbage collector from going through every module and every collected test, time and again."""
    gc.collect()
    gc.freeze()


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
def django_db_setup(request, django_test_environment, django_db_blocker):
    postgres = request.getfixturevalue("postgres") if request.config.getoption("--postgres") else None
    with django_db_blocker.unblock():
        database.create(django_settings.DATABASES["default"], postgres)


@pytest.fixture
def db(request, django_db_setup, django_db_blocker):
    """The database, in a transaction that is rolled back, unless the test has `transactional_db`."""
    with django_db_blocker.unblock():
        if "transactional_db" in request.fixturenames:
            yield
            database.empty()
            connections.close_all()
        else:
            with transaction.atomic():
                yield
                transaction.set_rollback(True)


@pytest.fixture
def transactional_db(db):
    """For a test that needs commits: it has a second thread, or wake-ups, which are sent after the commit."""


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
    return layover.runtimes.supervisor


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
        patch.setattr(NetworkMode, "start", lambda reach: Runtime(clis.cli()))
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
def runtime_for_programs(request):
    """A program that a test starts cannot download the runtime by itself."""
    if request.node.get_closest_marker("programs"):
        clis.cli()


@pytest.fixture(autouse=True)
def empty_cache():
    cache.clear()
