"""The routes on which an A2A client delegates to an agent here, and the one on which an A2A callee pushes."""

from typing import Any

from django.http import HttpRequest
from django.utils.module_loading import import_string
from rest_framework.request import Request

from sdk_bridge.a2a.protocol import A2A
from sessions_app import engine
from sessions_app.api.base import JSONView


class A2ARoute(JSONView):
    """A proxy that imports an A2A view on first use, since the A2A SDK is optional and slow to import."""

    view = ""

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        if A2A().missing_extra():
            return super().dispatch(request, *args, **kwargs)
        return import_string(f"{__name__}.{self.view}").as_view()(request, *args, **kwargs)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        raise engine.NotFound(f"This site does not speak A2A. That needs the extra `{A2A().missing_extra()}`.")
