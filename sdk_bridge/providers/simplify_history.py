"""Simpler forms of a history that its provider has refused. Without them, the session could never go on."""

from itertools import pairwise

from .files import without_files
from .history import Entry, Prompt, Reply, Results, as_prompt

NO_PICTURE = "\n\n[A picture is left out here, since the model's provider refused it.]"
NO_DOCUMENT = "\n\n[A PDF is left out here, since the model's provider refused it.]"


def taking_turns(history: list[Entry]) -> list[Entry]:
    """Mistral takes no prompt straight after a tool's result, which is where one comes after a cancelled turn."""
    entries = history[:1]
    for before, entry in pairwise(history):
        entries += [Reply(""), entry] if isinstance(before, Results) and isinstance(entry, Prompt) else [entry]
    return entries


def without_pictures(history: list[Entry]) -> list[Entry]:
    return without_files(history, lambda file: file.is_picture, NO_PICTURE)


def without_documents(history: list[Entry]) -> list[Entry]:
    return without_files(history, lambda file: not file.is_picture, NO_DOCUMENT)


def steps_as_messages(history: list[Entry]) -> list[Entry]:
    """Each step that another model made becomes a message that tells of it. Such calls lack this model's signature."""
    entries: list[Entry] = []
    for before, entry in pairwise([None, *history]):
        if isinstance(entry, Results) and isinstance(before, Reply) and not before.items:
            entries[-1:] = [*([Reply(before.text)] if before.text.strip() else []), as_prompt(before, entry)]
        elif entry:
            entries.append(entry)
    return entries


# In the order in which they are tried. The names are stored in sessions' notes.
SIMPLIFICATIONS = {
    "takes turns": taking_turns,
    "takes no documents": without_documents,
    "takes no pictures": without_pictures,
    "retells steps": steps_as_messages,
}
