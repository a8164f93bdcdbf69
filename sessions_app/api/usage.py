from rest_framework.request import Request
from rest_framework.response import Response

from sessions_app.engine.totals import usage_of_sessions
from sessions_app.models import Session

from . import inputs, serializers
from .sessions import METADATA, filtered
from .user_view import UserView


class UsageView(UserView):
    needs = {"GET": "view_session"}

    def get(self, request: Request) -> Response:
        query = self.query(inputs.UsageQuery, prefix=METADATA)
        usage = usage_of_sessions(filtered(self, Session.objects.all(), query), query.get("since"), query.get("until"))
        return Response(self.shown(serializers.UsageSerializer, usage))
