"""What Layover is measured against, each written as its own documentation recommends."""

from tests.support import clis

# Layover runs the first. A peer may run either, and only the first is like for like.
EXECUTABLES = {"same executable": clis.CURRENT, "whole CLI": clis.WHOLE}
