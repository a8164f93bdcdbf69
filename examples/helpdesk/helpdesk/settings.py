from sessions_app.site.settings import *  # noqa: F403
from sessions_app.site.settings import INSTALLED_APPS, LAYOVER

INSTALLED_APPS += ["helpdesk"]
ROOT_URLCONF = "helpdesk.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
LOGIN_URL, LOGIN_REDIRECT_URL, LOGOUT_REDIRECT_URL = "login", "chat", "login"

LAYOVER |= {
    "API_AUTHENTICATION": "rest_framework.authentication.SessionAuthentication",
    "STAFF_SESSIONS": "helpdesk.access.sessions_for",
}
