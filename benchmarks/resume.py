"""From a callback to the model's next request."""

import time
from contextlib import ExitStack
from functools import partial

from .measure import alternate, latency
from .peers import EXECUTABLES, durable_client
from .peers.bare import bare_client
from .rig import rig
from .table import at_most, at_most_more, row


def beside_a_bare_client(sizes):
    with rig() as layover, ExitStack() as stack:
        clients = [stack.enter_context(bare_client(layover.model, each)) for each in EXECUTABLES.values()]
        layover.add_worker()
        for work, measure, target in ("restored", _restored, at_most(1.5)), ("still loaded", _loaded, at_most_more(20)):
            ours, *theirs = measure(layover, clients, sizes)
            for name, rounds in zip(EXECUTABLES, theirs, strict=True):
                yield row(f"Callback to model, {work}, ms", ours, f"a bare client, {name}", rounds, target)
        ours, theirs = _beside_a_durable_agent(layover, sizes)
        yield row("Callback to model, still loaded, ms", ours, durable_client.NAME, theirs)


def restored_rounds(layover, sizes):
    """Parks the sessions for every round. Returns them, and a function that resumes a round of them."""
    parked = [layover.park() for _ in range(sizes.resumes * (sizes.rounds + 1))]
    layover.unload_everything()
    left = list(parked)

    def one_round():
        batch = [left.pop() for _ in range(sizes.resumes)]
        result = latency(layover.resume, batch, layover.pids)
        assert all(layover.restores(each.session) == 1 for each in batch)
        return result

    return parked, one_round


def _restored(layover, clients, sizes):
    parked, our_round = restored_rounds(layover, sizes)
    journals = [(each, layover.journal(each.session)) for each in parked]

    def their_round(bare, left):
        batch = [left.pop() for _ in range(sizes.resumes)]
        return latency(lambda each: bare.resume_restored(*each), batch, bare.pids)

    return alternate(sizes.rounds, our_round, *(partial(their_round, bare, list(journals)) for bare in clients))


def _loaded_round(layover, sizes):
    batch = [layover.park() for _ in range(sizes.resumes)]
    result = latency(layover.resume, batch, layover.pids)
    assert not any(layover.restores(each.session) for each in batch)
    return result


def _beside_a_durable_agent(layover, sizes):
    peer = durable_client.DurableAgent(layover)

    def their_round():
        batch = [peer.park() for _ in range(sizes.resumes)]
        time.sleep(0.1)  # for the last to have begun its wait
        return latency(peer.resume, batch, peer.pids)

    return alternate(sizes.rounds, partial(_loaded_round, layover, sizes), their_round)


def _loaded(layover, clients, sizes):
    our_round = partial(_loaded_round, layover, sizes)

    def their_round(bare):
        return latency(bare.resume_loaded, [bare.park() for _ in range(sizes.resumes)], bare.pids)

    return alternate(sizes.rounds, our_round, *(partial(their_round, bare) for bare in clients))
