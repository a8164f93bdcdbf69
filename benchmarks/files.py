"""What it costs to store a session's files, and to confine its commands."""

import shutil
import sysconfig
import uuid
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from sdk_bridge.testing import call
from tests.support.repositories import repository

from .measure import Round, alternate, cpu_seconds
from .peers.bare import bare_client
from .rig import rig
from .table import at_most, at_most_more, row

STEPS = 8  # that are timed in each round
EDITED = "settings.py"
LINES = "".join(f"OPTION_{number} = {number**3}\n" for number in range(300))
BARE = "a bare client, which stores nothing"
STORED_BYTES = """
SELECT (SELECT sum(pg_column_size(row)) FROM sessions_app_filecontent row WHERE session_id = %s)
     + (SELECT sum(pg_column_size(row)) FROM sessions_app_foldersnapshot row WHERE session_id = %s)
"""


def in_a_checkout(sizes):
    with rig() as layover, bare_client(layover.model) as bare:
        layover.add_worker(CHECKOUTS=str(layover.site.folder / "checkouts"))
        small, large = (Checkout(layover, count) for count in sizes.checkouts)
        for checkout in (small, large):
            ours, views, theirs = alternate(sizes.rounds, checkout.edits, checkout.views, partial(checkout.edits, bare))
            work = f"A step with a one-line edit {checkout}, ms"
            yield row(work, ours, "a step that only views the file", views, at_most_more(100))
            yield row(work, ours, BARE, theirs)
        ours, theirs = alternate(sizes.rounds, large.stored_bytes, small.stored_bytes)
        yield row(f"Bytes stored for that edit {large}", ours, str(small), theirs, at_most(1.1))
        confined, unconfined, theirs = alternate(
            sizes.rounds, large.commands, partial(large.commands, agent="unconfined"), partial(large.commands, bare)
        )
        yield row(f"A step with a command that changes nothing {large}, ms", confined, BARE, theirs)
        yield row("The same with sandbox=False, ms", unconfined, BARE, theirs)
        ours, theirs = alternate(sizes.long_rounds, large.first_edit, small.first_edit)
        yield row(f"A worker's first edit {large}, ms", ours, str(small), theirs)
        ours, theirs = alternate(sizes.long_rounds, large.rebuilding, small.rebuilding)
        yield row(f"Rebuilding {large.count:,} files that a session wrote, ms", ours, f"{small.count:,}", theirs)


def bash(command):
    return call("bash", command=command, description="-")


class Checkout:
    """A git repository of real source files, taken from the installed packages. Its methods each return a round."""

    def __init__(self, layover, count):
        self._layover, self.count = layover, count
        self._folder = layover.site.folder / "checkouts" / str(count)
        packages = Path(sysconfig.get_path("purelib"))
        sources = sorted(packages.rglob("*.py"))[: count - 2]
        assert len(sources) == count - 2
        for source in sources:
            (copy := self._folder / source.relative_to(packages)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
        self._file = self._folder / EDITED
        repository(self._folder, {".gitignore": "__pycache__/\n*.log\n/build/\n", EDITED: f"{LINES}MARK = '-'\n"})

    def __str__(self):
        return f"in a checkout of {self.count:,} files"

    def edits(self, client=None):
        steps, expected = self._edits(STEPS + 1)
        result, _ = self._timed(steps, client)
        assert self._file.read_text() == expected
        return result

    def views(self):
        result, results = self._timed([call("view", path=str(self._file))] * (STEPS + 1))
        assert all("OPTION_299" in each for each in results)
        return result

    def commands(self, client=None, agent="coder"):
        result, results = self._timed([bash(f"head -1 {EDITED}")] * (STEPS + 1), client, agent)
        assert all("OPTION_0" in each for each in results)
        return result

    def stored_bytes(self):
        steps, expected = self._edits(1)
        session = self._layover.follow(self._layover.model.plan(steps), "coder", self._folder)
        assert self._stored(session) == expected
        return Round(self._layover.rows(STORED_BYTES, session, session)[0][0])

    def first_edit(self):
        """Time an edit in a checkout of which the worker has no index yet."""
        shutil.rmtree(self._workspaces / ".layover/folders")
        steps, expected = self._edits(1)
        self._layover.follow(plan := self._layover.model.plan(steps), "coder", self._folder)
        assert self._file.read_text() == expected
        return Round(1000 * plan.step_seconds[0])

    def rebuilding(self):
        """Time from a prompt to the model's request, after the session's own folder was lost."""
        layover, model = self._layover, self._layover.model
        session = layover.follow(model.plan([bash(f"cp -r {self._folder}/* .")]), "copier")
        shutil.rmtree(self._workspaces / session)
        layover.follow(plan := model.plan([bash("find . -type f | wc -l")]), session=session)
        assert plan.results[0].split()[0] == str(self.count - 1)  # all but .gitignore
        return Round(1000 * (plan.heard_at[0] - plan.made_at))

    @property
    def _workspaces(self):
        return Path(self._layover.site.environment["LAYOVER_WORKSPACES"])

    def _stored(self, session):
        site = self._layover.site
        (changed,) = site.api.get(f"sessions/{session}/files").json()["results"]
        return site.api.get(site.url + changed["content_url"]).text

    def _edits(self, count):
        """Return edits of the file's last line, and the file as they leave it."""
        marks = [self._file.read_text().splitlines()[-1], *(f"MARK = '{uuid.uuid4()}'" for _ in range(count))]
        steps = [call("edit", path=str(self._file), old_str=old, new_str=new) for old, new in pairwise(marks)]
        return steps, f"{LINES}{marks[-1]}\n"

    def _timed(self, steps, client=None, agent="coder"):
        """Return the median time between two model requests, but for the first step, and what the model read."""
        client, plan = client or self._layover, self._layover.model.plan(steps)
        cpu = cpu_seconds(client.pids)
        client.follow(plan, agent, self._folder)
        cpu_ms = 1000 * (cpu_seconds(client.pids) - cpu) / len(steps)
        return Round(1000 * median(plan.step_seconds[1:]), cpu_ms), plan.results
