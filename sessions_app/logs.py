"""The logger that all of Layover writes to."""

import logging

logger = logging.getLogger("layover")
