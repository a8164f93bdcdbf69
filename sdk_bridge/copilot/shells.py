"""Tracking a session's background commands from its journal. No I/O.

The runtime moves a command to the background when the model asks, or after 30 s, and promises the model a notification
when it ends. Only the last line of a shell tool's result shows that move.
"""

import re
from collections.abc import Collection

from .events import Event

TOOLS = {"bash", "read_bash", "stop_bash"}
RUNNING = re.compile(r"<command (?:started in background )?with shellId: (\S+?)(?:>| is still running)")
ENDED = re.compile(r"<(?:shellId: (\S+) completed|command with id: (\S+) stopped)")
LOST = (
    "<system_notification>\nThis session was restored while a command ran in the background (shellId: {}). "
    "It can no longer be followed, and no notification will come. It may have taken effect, wholly or in part, "
    "so check before you run it again.\n</system_notification>"
)


def after_result(running: frozenset[str], result: Event) -> frozenset[str]:
    last_line = str((result.data.get("result") or {}).get("content")).rstrip().rpartition("\n")[2]
    if ended := ENDED.search(last_line):
        return running - set(ended.groups())
    return running.union(RUNNING.findall(last_line))


def after_notification(running: frozenset[str], notification: Event) -> frozenset[str]:
    return running - {(notification.data.get("kind") or {}).get("shellId")}


def lost_commands_notice(shell_ids: Collection[str]) -> str:
    return LOST.format(", ".join(sorted(shell_ids)))
