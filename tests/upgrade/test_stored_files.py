"""The files that release 2 stored."""

import pytest

from sessions_app.engine import files
from sessions_app.models import StoredAttachment
from tests.support.files import ORDERS, WINDOWS_CSV, png

from .test_migrations import migrate, old, turn_in  # noqa: F401

pytestmark = [pytest.mark.usefixtures("transactional_db"), pytest.mark.both_databases]


def test_they_open_as_stored_and_a_queued_prompt_still_gives_their_text(old):  # noqa: F811
    stored = [("text", "\ufeffCafé".encode()), ("text", ORDERS.encode()), ("", WINDOWS_CSV), ("image/png", png(1))]
    turn = turn_in(old)
    for number, (form, data) in enumerate(stored):
        fields = {"name": "a", "media_type": "a/b", "form": form, "size": len(data), "content": data}
        old("StoredAttachment").create(session=turn.session, turn=turn, number=number, **fields)

    migrate()

    rows = list(StoredAttachment.objects.all())
    assert [(row.form, row.data) for row in rows] == stored
    assert [row.left_out[:26] for row in rows] == ["", "The model gets only a part", "The model gets only its na", ""]
    assert "follows.]\nCafé\n[End" in (text := files.words_for(rows)) and ",19.80\n[Cut here" in text
