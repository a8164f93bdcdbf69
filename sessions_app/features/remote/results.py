"""Settling a remote call with what a worker has learnt from its callee. The result's files become attachments."""

from typing import Any

from sdk_bridge.http import get_guarded
from sdk_bridge.remote import Outcome, RemoteError, RemoteFile
from sessions_app.declarations.attachments import (
    MAX_BYTES,
    MAX_FILES,
    MAX_NAME_CHARACTERS,
    lenient_attachment,
)
from sessions_app.engine import files, log
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.db import limited_transaction, lock_session, release_connection
from sessions_app.models import Call, Delegation, Delivery, StoredAttachment, TerminalEvent

from .outbox import address_policy

Source = TerminalEvent.Source


def settle_with(call: Call, source: TerminalEvent.Source, outcome: Outcome) -> None:
    """Settle a remote call with an outcome, and store the outcome's files as attachments.

    If a held push had reported the same success, that push is now accepted.
    """
    release_connection()  # its files may have to be fetched
    kept = _ResultFiles(call)
    output, usage = kept.taken_from(outcome.output), outcome.usage.wire() if outcome.usage else None
    files.read_rows(kept.rows)
    with limited_transaction():
        lock_session(call.session_id)  # guard: a poll sees the push that is being held
        was_pushed = outcome.ok and Delegation.objects.get(pk=call.pk).has_succeeded
        if settle(call, Source.CALLBACK if was_pushed else source, ok=outcome.ok, output=output, usage=usage):
            StoredAttachment.objects.bulk_create(kept.rows)
            log.add_file_names(call, kept.rows)
            if was_pushed:
                call.deliveries.filter(verdict=Delivery.Verdict.HELD).update(verdict=Delivery.Verdict.ACCEPTED)


class _ResultFiles:
    """Collects a result's files as attachment rows. One that cannot be kept leaves its name, URL and the reason."""

    def __init__(self, call: Call) -> None:
        self._call, self._count = call, 0
        self.rows: list[StoredAttachment] = []

    def taken_from(self, value: Any) -> Any:
        """Return the value with a reference in place of each file, and add the files to `rows`."""
        match value:
            case dict():
                return {key: self.taken_from(each) for key, each in value.items()}
            case list():
                return [self.taken_from(each) for each in value]
            case RemoteFile():
                try:
                    return files.in_result(self._keep(value))
                except RemoteError as error:
                    return {"name": value.name, **({"url": value.url} if value.url else {}), "left_out": str(error)}
        return value

    def _keep(self, file: RemoteFile) -> StoredAttachment:
        self._count += 1
        room = MAX_BYTES - sum(row.size for row in self.rows)
        if self._count > MAX_FILES or len(file.data) > room:
            raise RemoteError(f"A result may have {MAX_FILES} files, of {MAX_BYTES:,} bytes together.")
        data = get_guarded(file.url, room, address_policy()) if file.url else file.data
        name = file.name.strip()[:MAX_NAME_CHARACTERS] or "file"
        attachment = lenient_attachment(name, data, file.media_type)
        row = files.new_row(attachment, len(self.rows), session_id=self._call.session_id, call_id=self._call.id)
        self.rows.append(row)
        return row
