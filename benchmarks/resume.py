"""From a callback to the model's next request."""

from .measure import alternate, latency
from .peers.bare import bare_client
from .rig import rig
from .table import at_most, at_most_more, row


def beside_a_bare_client(sizes):
    with rig() as layover, bare_client(layover.model) as bare:
        layover.add_worker()
        yield _restored(layover, bare, sizes)
        yield _loaded(layover, bare, sizes)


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


def _restored(layover, bare, sizes):
    parked, our_round = restored_rounds(layover, sizes)
    journals = [(each, layover.journal(each.session)) for each in parked]

    def their_round():
        batch = [journals.pop() for _ in range(sizes.resumes)]
        return latency(lambda each: bare.resume_restored(*each), batch, bare.pids)

    ours, theirs = alternate(sizes.rounds, our_round, their_round)
    return row("Callback to model, restored, ms", ours, "a bare client", theirs, at_most(1.5))


def _loaded(layover, bare, sizes):
    def our_round():
        batch = [layover.park() for _ in range(sizes.resumes)]
        result = latency(layover.resume, batch, layover.pids)
        assert not any(layover.restores(each.session) for each in batch)
        return result

    def their_round():
        return latency(bare.resume_loaded, [bare.park() for _ in range(sizes.resumes)], bare.pids)

    ours, theirs = alternate(sizes.rounds, our_round, their_round)
    return row("Callback to model, still loaded, ms", ours, "a bare client", theirs, at_most_more(20))
