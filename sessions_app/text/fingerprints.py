"""Recognising a secret that is not stored, by its length and a keyed hash."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable

from django.utils.crypto import salted_hmac

from sdk_bridge.redaction import WORD_END, WORD_START


class Fingerprints:
    """The fingerprints of one session. The hash is keyed by SECRET_KEY, so the database alone confirms no guess."""

    def __init__(self, session_id: object, stored: str) -> None:
        self._key = salted_hmac("layover.fingerprints", str(session_id), algorithm="sha256").digest()
        self._stored = stored.split()

    def of(self, secret: str) -> str:
        digest = hashlib.blake2s(secret.encode(errors="replace"), key=self._key, digest_size=12)
        return f"{len(secret)}:{digest.hexdigest()}"

    def drop(self, secrets: Iterable[str]) -> None:
        """Stop looking for the fingerprints of these secrets, whose values are known anyway."""
        known = set(map(self.of, secrets))
        self._stored = [each for each in self._stored if each not in known]

    def secrets_in(self, text: str) -> set[str]:
        """Return the fingerprinted secrets that stand in the text as whole words."""
        by_length = defaultdict(set)
        for fingerprint in self._stored:
            by_length[fingerprint.partition(":")[0]].add(fingerprint)
        return {
            match[1]
            for length, fingerprints in by_length.items()
            for match in re.finditer(rf"{WORD_START}(?=(\S.{{{int(length) - 1}}}){WORD_END})", text, re.DOTALL)
            if self.of(match[1]) in fingerprints
        }
