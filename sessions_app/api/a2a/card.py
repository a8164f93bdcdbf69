"""A served agent's A2A card. It is public, so it has the agent's name and description, and none of its internals."""

from django.apps import apps
from django.http import HttpResponse, HttpResponseBase
from django.urls import reverse
from django.utils.cache import get_conditional_response, set_response_etag
from rest_framework.request import Request

from sdk_bridge import jsontext
from sdk_bridge.a2a.card import own_card
from sessions_app.api.authentication import BearerAuthentication, authenticators
from sessions_app.api.base import JSONView
from sessions_app.api.callee_view import served_agent
from sessions_app.conf import options
from sessions_app.engine.files import SIGNATURES
from sessions_app.web.event_streams import has_streams

SPREADSHEETS = [
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "application/vnd.ms-excel",
    "application/vnd.oasis.opendocument.spreadsheet",
]
TAKES = ["text/plain", "application/json", "text/csv", *SPREADSHEETS, *SIGNATURES]


class CardView(JSONView):
    def get(self, request: Request, name: str) -> HttpResponseBase:
        agent = served_agent(name)
        card = own_card(
            name,
            str(agent.description),
            _address(request, name),
            schemes=_schemes(request),
            streams=has_streams(request._request),
            takes=TAKES,
            gives="application/json" if agent.output_adapter else "text/plain",
        )
        body = jsontext.dumps(card, sort_keys=True)
        set_response_etag(response := HttpResponse(body, "application/json", headers={"Cache-Control": "max-age=300"}))
        return get_conditional_response(request._request, etag=response["ETag"], response=response) or response


def _address(request: Request, name: str) -> str:
    if public := options().PUBLIC_URL.rstrip("/"):
        return f"{public}/agents/{name}/a2a"
    return request.build_absolute_uri(reverse("layover:a2a", args=[name]))


def _schemes(request: Request) -> list[str]:
    """List the HTTP authentication schemes that the site accepts, from each authentication class's challenge."""
    has_tokens = apps.is_installed("rest_framework.authtoken")
    usable = (each for each in authenticators() if has_tokens or not isinstance(each, BearerAuthentication))
    challenges = filter(None, (each.authenticate_header(request) for each in usable))
    return list(dict.fromkeys(challenge.split()[0] for challenge in challenges))
