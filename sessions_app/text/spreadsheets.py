"""Reading a workbook's sheets as CSV, in a child process with limits on its memory and its CPU time.

calamine lays a sheet out as a full grid, and aborts its process if there is no memory for that. Two cells that are far
apart are enough. The child runs this file by its path, so it imports nothing else of Layover.
"""

import csv
import io
import json
import logging
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

MEMORY_BYTES = 512 * 2**20
CPU_SECONDS = 2  # and as many again for each MiB of the file
WAIT_FACTOR = 10  # times the CPU time, since the machine may be busy
MAX_CHARACTERS = 64 * 2**20
MOST_EMPTY_LINES = 10
TOO_LARGE = (
    "its sheets are too large to read. Delete any cell that is far from the others, or save the part that matters"
)
LOCKED = "it has a password. Save it without one"
NO_WORKBOOK = "it is no spreadsheet or text, or is damaged"

logger = logging.getLogger(__name__)


class Unreadable(Exception):
    """No model can be given the file. The message is a clause that says why."""


def sheets_of(data: bytes) -> tuple[dict[str, str], int]:
    """Return each visible sheet's CSV by its name, and the number of hidden sheets."""
    seconds = CPU_SECONDS + CPU_SECONDS * len(data) // 2**20
    command = [sys.executable, "-P", __file__, str(seconds), str(MEMORY_BYTES)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "RUST_BACKTRACE": "0"}
    try:
        child = subprocess.run(command, input=data, capture_output=True, env=environment, timeout=seconds * WAIT_FACTOR)
    except subprocess.TimeoutExpired:
        raise Unreadable(TOO_LARGE) from None
    if -child.returncode in (signal.SIGABRT, signal.SIGKILL):  # out of memory, or of CPU time
        raise Unreadable(TOO_LARGE)
    if child.returncode:
        logger.error("The reader of spreadsheets failed: %s", child.stderr[-2000:].decode(errors="replace"))
        raise Unreadable("the reader of spreadsheets failed. The server's log says why")
    if "problem" in (answer := json.loads(child.stdout)):
        raise Unreadable(answer["problem"])
    return answer["sheets"], answer["hidden"]


def _read_workbook(data: bytes) -> dict[str, Any]:
    import python_calamine as calamine  # only the child loads it

    try:
        book = calamine.load_workbook(io.BytesIO(data))
        grids = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
        sheets, room = {}, MAX_CHARACTERS
        for name in (each.name for each in grids if each.visible == calamine.SheetVisibleEnum.Visible):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            sheets[name] = _as_csv(sheet.iter_rows(preserve_errors=True), sheet.start[1]) if sheet.start else ""
            if (room := room - len(sheets[name])) < 0:
                return {"problem": TOO_LARGE}
    except MemoryError:
        return {"problem": TOO_LARGE}
    except calamine.PasswordError:
        return {"problem": LOCKED}
    except BaseException as error:  # a panic in Rust is no Exception
        return {"problem": TOO_LARGE if "limit exceeded" in str(error) else NO_WORKBOOK}
    return {"sheets": sheets, "hidden": len(grids) - len(sheets)}


def _as_csv(rows: Iterable[list[Any]], first_column: int) -> str:
    """Write a line for each row. Empty rows at the end are dropped, and a long run of them becomes a note."""
    writer, empty = csv.writer(text := io.StringIO(newline=None)), 0
    for row in rows:
        if row.count("") == len(row):
            empty += 1
            continue
        text.write(f"[{empty:,} empty rows]\n" if empty > MOST_EMPTY_LINES else "\n" * empty)
        empty = 0
        while row[-1] == "":
            row.pop()
        writer.writerow([""] * first_column + [cell if type(cell) is str else _shown(cell) for cell in row])
    return text.getvalue()


def _shown(cell: Any) -> str:
    """Write a value as a spreadsheet shows it, but with dates as in ISO 8601."""
    if type(cell) is float:
        return f"{cell:.0f}" if cell.is_integer() and abs(cell) < 2**53 else f"{cell:.15g}"
    if type(cell) is bool:
        return str(cell).upper()
    if type(cell) is timedelta:
        minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(getattr(cell, "value", cell))  # an error's value is its text, such as #DIV/0!


def _limit_this_process(seconds: int, memory: int) -> None:
    for kind, most in {resource.RLIMIT_AS: memory, resource.RLIMIT_CPU: seconds, resource.RLIMIT_CORE: 0}.items():
        with suppress(ValueError):  # a lower limit is already set, or macOS refuses this one
            resource.setrlimit(kind, (most, most))


if __name__ == "__main__":
    _limit_this_process(*map(int, sys.argv[1:]))
    sys.stdout.write(json.dumps(_read_workbook(sys.stdin.buffer.read())))
