"""What a worker needs for each model request that it has under way."""

from tests.support.waiting import eventually

from .measure import Round, at_rest, megabytes
from .model import PATIENCE_SECONDS, prompt_for
from .rig import rig
from .table import row, under

THREADS = 500
CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'worker'"


def memory_and_connections(sizes):
    rounds = [_one_round(sizes) for _ in range(sizes.long_rounds)]
    memory, cpu, connections = zip(*rounds, strict=True)
    work = f"{sizes.held} model requests under way"
    yield row(f"{work}: memory of worker and runtimes for each, MB", memory, target=under(5))
    yield row(f"{work}: CPU of worker and database, ms a second", cpu)
    yield row(f"{work}: the worker's database connections", connections)


def _one_round(sizes):
    """With a new worker, since a runtime gives little memory back. The figure includes what it needs when idle."""
    with rig() as layover:
        layover.add_worker(THREADS, PGAPPNAME="worker")
        layover.model.may_answer.clear()
        sender, prompts = layover.sender(), [prompt_for("lookup") for _ in range(sizes.held)]
        keys = {sender.prompt(prompt): key for prompt, key in prompts}
        eventually(lambda: len(layover.model.held) == sizes.held, PATIENCE_SECONDS, "every request to be under way")
        at_rest([layover], 1)  # the first events are stored meanwhile
        [cpu], _ = at_rest([layover], sizes.idle_seconds / 2)
        memory, [(connections,)] = megabytes(layover.workers[0].pid), layover.rows(CONNECTIONS)
        layover.model.may_answer.set()
        for session, key in keys.items():
            layover.model.heard_at(key)
            layover.check_answer(session, f"found {key}")
    return Round(memory / sizes.held), cpu, Round(connections)
