"""Recognising a secret that is not stored, by its length and a keyed hash."""

import hashlib
import re
from collections.abc import Iterable

from django.utils.crypto import salted_hmac

from sdk_bridge.redaction import WORD_END, WORD_START


class Fingerprints:
    """The fingerprints of one session. The hash is keyed by SECRET_KEY, so the database alone confirms no guess."""

    def __init__(self, session_id: object, stored: str) -> None:
        self._key = salted_hmac("layover.fingerprints", str(session_id), algorithm="sha256").digest()
        self._stored = set(stored.split())

    def of(self, secret: str) -> str:
        digest = hashlib.blake2s(secret.encode(errors="replace"), key=self._key, digest_size=12)
        return f"{len(secret)}:{digest.hexdigest()}"

    def drop(self, secrets: Iterable[str]) -> None:
        """Stop looking for the fingerprints of these secrets, whose values are known anyway."""
        self._stored -= set(map(self.of, secrets))

    def secrets_in(self, text: str) -> set[str]:
        """Return the fingerprinted secrets that stand in the text as whole words."""
        lengths = {int(fingerprint.partition(":")[0]) for fingerprint in self._stored}
        return {
            match[1]
            for length in lengths
            for match in re.finditer(rf"{WORD_START}(?=(\S.{{{length - 1}}}){WORD_END})", text, re.DOTALL)
            if self.of(match[1]) in self._stored
        }
