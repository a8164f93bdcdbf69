import sys

sys.modules["psycopg"] = None  # as if it were not installed

from sessions_app.site.settings import *  # noqa: E402, F403
