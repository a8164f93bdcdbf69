import pytest

from sessions_app.models import Turn
from tests.support.peers import fake_peer, this_layover
from tests.support.shop import skip_back_off
from tests.support.waiting import eventually


@pytest.fixture
def peer():
    with fake_peer() as server:
        yield server


@pytest.fixture
def port():
    return 0


@pytest.fixture
def web(layover, configure, port):
    with this_layover(port) as server:
        configure(PUBLIC_URL=server.url)
        yield server


@pytest.fixture
def ended(layover):
    """Work until a turn has ended. With `polling`, every pause is skipped."""

    def ended(turn, polling=False):
        def look():
            skip_back_off(layover) if polling else layover.sweep()
            layover.work()
            return Turn.objects.filter(pk=turn.pk).exclude(ended_at=None).first()

        return eventually(look)

    return ended
