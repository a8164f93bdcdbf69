from sessions_app.site.settings import *  # noqa: F403
