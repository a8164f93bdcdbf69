import re

from . import GUARDS, ROOT, files_with

LOCK = re.compile(
    r"(?<!def )\b(lock_session|lock_parent|lock_key|locked|select_for_update|skipping_locked|update_unlocked)\("
)


def test_each_listed_guard_is_in_the_source_once_and_has_its_test():
    def is_stale(guard):
        source = (ROOT / "sessions_app" / guard["file"]).read_text()
        return (source.count(guard["code"]), len(files_with(guard["test"]))) != (1, 1)

    assert [name for name, guard in GUARDS.items() if is_stale(guard)] == []


def test_every_lock_on_a_row_is_listed():
    def taken_out(file):
        guards = [guard for guard in GUARDS.values() if guard["file"] == file]
        return sum(len(LOCK.findall(guard["code"])) - len(LOCK.findall(guard["without"])) for guard in guards)

    source = ROOT / "sessions_app"
    locks = {str(path.relative_to(source)): len(LOCK.findall(path.read_text())) for path in source.rglob("*.py")}

    assert sum(locks.values()) > 0
    assert [file for file, count in locks.items() if count != taken_out(file)] == []
