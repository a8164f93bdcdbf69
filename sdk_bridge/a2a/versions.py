from enum import IntEnum
from typing import Self

HEADER = "A2A-Version"

TOKEN_HEADER = "X-A2A-Notification-Token"
PUSH_ROUTE = "a2a"  # under a call's callback URL


class Version(IntEnum):
    """The A2A versions that Layover supports, newest first. The integer value is what is stored."""

    V1_0 = 100
    V0_3 = 3

    @classmethod
    def named(cls, text: str) -> Self | None:
        """Parse a version string, ignoring any patch number. An empty one means 0.3, and an unknown one gives None."""
        name = text.strip().split(".")[:2] if text.strip() else ["0", "3"]
        return next((version for version in cls if version.text.split(".") == name), None)

    @classmethod
    def of_dialect(cls, dialect: str) -> Self:
        return next(version for version in cls if version.dialect == dialect)

    @property
    def text(self) -> str:
        return f"{self // 100}.{self % 100}"

    @property
    def dialect(self) -> str:
        return f"a2a-{self.text}"


SPOKEN = " and ".join(version.text for version in Version)
