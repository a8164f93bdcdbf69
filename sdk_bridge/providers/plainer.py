"""Plainer forms of a history that its provider has refused. Without them, the session could never go on."""

from itertools import pairwise

from .history import Entry, Prompt, Reply, Results, as_prompt

NO_PICTURE = "\n\n[A picture is left out here, since the model's provider refused it.]"


def without_pictures(history: list[Entry]) -> list[Entry]:
    return [Prompt(each.text + NO_PICTURE) if isinstance(each, Prompt) and each.images else each for each in history]


def retold(history: list[Entry]) -> list[Entry]:
    """Each step that another model made becomes a message that tells of it. Such calls lack this model's signature."""
    entries: list[Entry] = []
    for before, entry in pairwise([None, *history]):
        if isinstance(entry, Results) and isinstance(before, Reply) and not before.items:
            entries[-1:] = [*([Reply(before.text)] if before.text.strip() else []), as_prompt(before, entry)]
        elif entry:
            entries.append(entry)
    return entries


# In the order in which they are tried. The names are stored in sessions' notes.
PLAINER = {"takes no pictures": without_pictures, "retells steps": retold}
