"""An incremental parser for server-sent events. No I/O."""

import codecs


class EventStream:
    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8-sig")(errors="replace").decode
        self._line: list[str] = []
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> list[str]:
        """Parse a chunk, and return the data of each event that it completes."""
        *ends, rest = self._decode(chunk).split("\n")  # not `splitlines`: JSON may hold a bare U+2028
        events = []
        for end in ends:
            line, self._line = "".join([*self._line, end]).removesuffix("\r"), []
            if line.startswith("data:"):
                self._data.append(line.removeprefix("data:").strip())
            elif not line:
                events.append("\n".join(self._data).strip())
                self._data = []
        self._line.append(rest)
        return [data for data in events if data]
