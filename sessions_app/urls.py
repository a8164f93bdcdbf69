"""Every route except the admin's. A host project includes this module, under any prefix."""

from django.urls import path, re_path

from .api import calls, sessions
from .api.callback import CallbackView
from .api.health import HealthView
from .models.call import CALLBACK_PATH

app_name = "layover"

urlpatterns = [
    # Anything may follow, so that a mangled URL gets JSON too.
    re_path(rf"^{CALLBACK_PATH}(?P<token>[\s\S]*)\Z", CallbackView.as_view(), name="callback"),
    path("api/v1/sessions", sessions.SessionsView.as_view(), name="sessions"),
    path("api/v1/sessions/<uuid:id>", sessions.SessionView.as_view(), name="session"),
    path("api/v1/sessions/<uuid:id>/turns", sessions.TurnsView.as_view(), name="turns"),
    path("api/v1/sessions/<uuid:id>/cancel", sessions.CancelView.as_view(), name="cancel"),
    path("api/v1/turns/<uuid:id>/retry", sessions.RetryTurnView.as_view(), name="retry-turn"),
    path("api/v1/calls/<uuid:id>/approve", calls.ApproveView.as_view(), name="approve"),
    path("api/v1/calls/<uuid:id>/deny", calls.DenyView.as_view(), name="deny"),
    path("api/v1/calls/<uuid:id>/resolve", calls.ResolveView.as_view(), name="resolve"),
    path("api/v1/calls/<uuid:id>/retry", calls.RetryView.as_view(), name="retry-call"),
    path("healthz", HealthView.as_view(), name="health"),
]
