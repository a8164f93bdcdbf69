"""Rows made directly, for tests of the doors that need no runtime."""

import uuid
from datetime import timedelta

from django.contrib.auth.models import Permission, User
from django.utils import timezone

from sessions_app.models import Call, Session, Turn
from sessions_app.redaction import new_token


def parked_call(kind="deferred", name="build", turn=None, **fields):
    turn = turn or Turn.objects.create(
        session=Session.objects.create(agent="shop"), number=1, state="parked", prompt="Go."
    )
    defaults = {
        "arguments": {},
        "token": new_token() if kind in ("deferred", "remote") else None,
        "deadline": timezone.now() + timedelta(days=2),
        "request_id": str(uuid.uuid4()),
        "tool_call_id": "call_1",
    }
    number = turn.calls.count() + 1
    return Call.objects.create(
        session=turn.session, turn=turn, number=number, kind=kind, name=name, **defaults | fields
    )


def user_with(*codenames, staff=True):
    user = User.objects.create_user(f"user-{uuid.uuid4().hex[:6]}", is_staff=staff)
    user.user_permissions.set(Permission.objects.filter(content_type__app_label="sessions_app", codename__in=codenames))
    return user


def viewer():
    return user_with(*Permission.objects.filter(codename__startswith="view_").values_list("codename", flat=True))
