"""The search index of sessions. `engine/log.py` writes it."""

from typing import Any

from django.db import models

from .call import Call
from .session import Session, Turn
from .table import Table

SHORTEST_PREFIX = 3


class SearchEntry(Table):
    """Some words of a session, of one of its turns, or of a call. On PostgreSQL, a migration gives them a GIN index."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="+")
    # A turn is deleted only with its session, and an entry is never looked up by it. A call has its own `turn`.
    turn = models.ForeignKey(
        Turn, models.DO_NOTHING, null=True, blank=True, related_name="+", db_constraint=False, db_index=False
    )
    call = models.ForeignKey(Call, models.CASCADE, null=True, blank=True, related_name="+")
    words = models.TextField()


def is_prefix(word: str) -> bool:
    """Whether a search for this word also finds those that start with it."""
    return len(word) >= SHORTEST_PREFIX and not word.isdigit()


class HasWord(models.Lookup):
    """A lookup for entries with a word, or one that starts with it. A number or a very short word has to be whole."""

    output_field = models.BooleanField()
    prepare_rhs = False

    def __init__(self, word: str, *, by_index: bool = True) -> None:
        """Make the lookup. For the entries of a few known sessions, it is cheaper without `by_index`."""
        super().__init__(models.F("words"), word)
        self.by_index, self.is_prefix = by_index, is_prefix(word)

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        column, _ = self.process_lhs(compiler, connection)
        if connection.vendor == "postgresql" and self.by_index:
            query = f"'{self.rhs}'{':*' if self.is_prefix else ''}"
            return f"array_to_tsvector(string_to_array(btrim({column}), ' ')) @@ %s::tsquery", (query,)
        return f"{column} LIKE %s", (f"% {self.rhs}{'' if self.is_prefix else ' '}%",)


class MetadataValue(Table):
    """One top-level key of a session's metadata, with its value."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="metadata_values")
    digest = models.CharField(max_length=32)

    class Meta(Table.Meta):
        constraints = [models.UniqueConstraint(fields=["digest", "session"], name="layover_metadata_value")]
