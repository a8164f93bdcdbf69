"""Joining the streamed chunks of an artifact, while its separate parts stay separate. No I/O.

A server stores an appended chunk as one more part, so a task does not show which is which. Only the updates do.
"""

from collections.abc import Callable, Iterable
from itertools import groupby, pairwise

from a2a import types as pb


class ChunkJoiner:
    """Joins the chunks in a task's artifacts, using what is known of how they were sent.

    `updates` returns the artifact updates that were pushed, of which any may be missing. Without evidence from them,
    text parts count as chunks only if the agent `streams`.
    """

    def __init__(self, *, streams: bool, updates: Callable[[], Iterable[pb.TaskArtifactUpdateEvent]] = tuple) -> None:
        self._streams, self._updates = streams, updates
        self._pushed: tuple[set[str], set[int]] | None = None  # read only if a result has parts that could be chunks

    def joined(self, artifact: pb.Artifact) -> list[pb.Part]:
        """Return the artifact's parts, with each run of chunks as one part."""
        starts = [0]
        for before, part in pairwise(artifact.parts):
            starts.append(starts[-1] + (not self._continues(artifact.artifact_id, before, part)))
        runs = groupby(zip(starts, artifact.parts, strict=False), lambda each: each[0])
        return [_as_one([part for _, part in run]) for _, run in runs]

    def _continues(self, artifact_id: str, before: pb.Part, part: pb.Part) -> bool:
        if not could_continue(before, part):
            return False
        appended, sent_together = self._pushed = self._pushed or self._read_updates()
        if _seam(artifact_id, before, part) in sent_together:
            return False
        return self._streams or artifact_id in appended or part.HasField("raw")

    def _read_updates(self) -> tuple[set[str], set[int]]:
        """Return the ids of the artifacts that were appended to, and a hash of each pair of parts sent together."""
        updates = list(self._updates())
        artifacts = (update.artifact for update in updates)
        seams = {_seam(each.artifact_id, *pair) for each in artifacts for pair in pairwise(each.parts)}
        return {update.artifact.artifact_id for update in updates if update.append}, seams


def could_continue(before: pb.Part, part: pb.Part) -> bool:
    """Whether `part` could be the chunk after `before`: text of the same type, or bytes of the same named file."""
    if before.HasField("text") and part.HasField("text"):  # later chunks may omit the name and the type
        return part.filename in ("", before.filename) and part.media_type in ("", before.media_type)
    is_same_file = part.filename and (before.filename, before.media_type) == (part.filename, part.media_type)
    return bool(before.HasField("raw") and part.HasField("raw") and is_same_file)


def _seam(artifact_id: str, before: pb.Part, part: pb.Part) -> int:
    return hash((artifact_id, before.text, before.raw, part.text, part.raw))


def _as_one(run: list[pb.Part]) -> pb.Part:
    if not run[1:]:
        return run[0]
    if run[0].HasField("text"):
        return pb.Part(text="".join(part.text for part in run))
    return pb.Part(raw=b"".join(part.raw for part in run), filename=run[0].filename, media_type=run[0].media_type)
