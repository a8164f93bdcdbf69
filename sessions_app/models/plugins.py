"""What models need to know of the registered kinds of call and origins. The engine fills these in."""

OUTCOME_WORDS: dict[str, tuple[str, str]] = {}  # for each kind of call: its outcome if it ends well, and if not
ADVANCED_ORIGINS: set[str] = set()  # the origins whose sessions Layover's own workers run
