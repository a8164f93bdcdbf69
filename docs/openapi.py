"""Writes `sessions_app/api/openapi.json` from the API's serializers. Run it with `make openapi`."""

import json
import os
import re
import sys
from pathlib import Path

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tests.settings")
django.setup()

from django.urls import path
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.extensions import OpenApiSerializerFieldExtension
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.settings import patched_settings
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, inline_serializer
from drf_spectacular.validation import validate_schema
from rest_framework import serializers as fields
from rest_framework.settings import api_settings
from rest_framework.views import APIView

from sessions_app import urls
from sessions_app.api import inputs, serializers
from sessions_app.api.base import JSONView
from sessions_app.models.call import CALLBACK_PATH

TARGET = Path(urls.__file__).parent / "api/openapi.json"
SETTINGS = {
    "TITLE": "Layover",
    "VERSION": "1",
    "DESCRIPTION": (
        "Make a token for a user with `manage.py drf_create_token USERNAME`, or `layover drf_create_token USERNAME`. "
        "Send it as `Authorization: Bearer <key>`, or give it to **Authorize** here. It has that user's permissions. "
        "Bodies are JSON, of at most 4 MiB, or 15 MiB with a prompt."
    ),
    "OAS_VERSION": "3.1.0",
    "ENUM_NAME_OVERRIDES": {
        "TurnState": "sessions_app.models.Turn.State",
        "CallState": "sessions_app.models.Call.State",
    },
    "APPEND_COMPONENTS": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
}
ERROR = inline_serializer(
    "Error",
    {
        "ok": fields.BooleanField(),
        "code": fields.CharField(),
        "error": fields.CharField(),
        "hint": fields.CharField(required=False),
    },
)
# Without these, the page makes values up, such as one `idempotency_key` for every try, or arguments that no tool has.
EXAMPLES = {
    "NewSession": {"agent": "support", "prompt": "Where is order 7?"},
    "NewTurn": {"prompt": "And order 8?"},
    "Approval": {},
    "Denial": {"reason": "It is too much."},
    "Answer": {"answer": "Yes"},
    "Resolution": {"output": "It is done."},
    "Extension": {"seconds": 3600},
    "NewEvent": {"key": "paid:inv_7", "output": {"cents": 1200}},
}
SESSION, TURN, CALL = serializers.SessionSerializer, serializers.TurnSerializer, serializers.CallSerializer
CANCELLED = inline_serializer("Cancelled", {"cancelled": fields.ListField(child=fields.UUIDField())})
VERDICT = inline_serializer(
    "Verdict", {"ok": fields.BooleanField(), "verdict": fields.ChoiceField(["accepted", "early", "duplicate", "late"])}
)


def page(name, row, cursor):
    return inline_serializer(name, {"results": row(many=True), "next_cursor": cursor})


SESSIONS = page("SessionPage", serializers.SessionSummarySerializer, fields.CharField(allow_null=True))
CALLS = page("CallPage", CALL, fields.CharField(allow_null=True))
MESSAGES = page("MessagePage", serializers.MessageSerializer, fields.IntegerField(allow_null=True))
EVENTS = page("EventPage", serializers.EventSerializer, fields.IntegerField(allow_null=True))
FILES = page("ChangedFilePage", serializers.ChangedFileSerializer, fields.CharField(allow_null=True))
NOTICES = page("FolderNoticePage", serializers.FolderNoticeSerializer, fields.IntegerField(allow_null=True))

# By route name and method: a summary, the input, and the answer with its status.
OPERATIONS = {
    ("sessions", "get"): ("List sessions, newest first", inputs.SessionQuery, 200, SESSIONS),
    ("sessions", "post"): ("Start a session", inputs.NewSession, 201, SESSION),
    ("session", "get"): ("Read a session, oldest turn first", None, 200, SESSION),
    ("events", "get"): ("Read a session's events after a cursor", inputs.EventQuery, 200, EVENTS),
    ("messages", "get"): ("Read a session's transcript, oldest first", inputs.MessageQuery, 200, MESSAGES),
    ("files", "get"): ("List a session's changed files, by path", inputs.FileQuery, 200, FILES),
    ("file-content", "get"): ("Download a changed file", None, (200, "application/octet-stream"), OpenApiTypes.BINARY),
    ("file-diff", "get"): ("Download a changed file's diff", None, (200, "text/plain"), OpenApiTypes.STR),
    ("folder-notices", "get"): ("Read a session's folder notices, oldest first", inputs.NoticeQuery, 200, NOTICES),
    ("turns", "post"): ("Send a prompt", inputs.NewTurn, 201, TURN),
    ("cancel", "post"): ("Cancel a session's open turns", None, 200, CANCELLED),
    ("retry-turn", "post"): ("Retry a turn that failed, or waits out an outage", None, 200, TURN),
    ("stream", "get"): ("Follow a turn, as AG-UI events", None, (200, "text/event-stream"), OpenApiTypes.OBJECT),
    ("calls", "get"): ("List calls, newest first", inputs.CallQuery, 200, CALLS),
    ("call", "get"): ("Read a call", None, 200, CALL),
    ("approve", "post"): ("Approve a call", inputs.Approval, 200, CALL),
    ("deny", "post"): ("Deny a call", inputs.Denial, 200, CALL),
    ("answer", "post"): ("Answer a question", inputs.Answer, 200, CALL),
    ("resolve", "post"): ("Resolve a call by hand", inputs.Resolution, 200, CALL),
    ("retry-call", "post"): ("Run a handler again whose outcome is unknown", None, 200, CALL),
    ("extend", "post"): ("Extend a call's deadline", inputs.Extension, 200, CALL),
    ("attachment", "get"): ("Download an attachment", None, (200, "*/*"), OpenApiTypes.BINARY),
    ("usage", "get"): ("Sum tokens and cost", inputs.UsageQuery, 200, serializers.UsageSerializer),
    ("keyed-events", "post"): ("Send a keyed event", inputs.NewEvent, 202, VERDICT),
}
NOTES = dict.fromkeys(
    [("sessions", "get"), ("usage", "get")], " Filter by metadata with parameters such as `metadata.tenant=acme`."
) | {("stream", "get"): " A stream lasts as long as its turn. This page shows what has come once the stream is quiet."}


class Base64Schema(OpenApiSerializerFieldExtension):
    target_class = inputs.Base64

    def map_serializer_field(self, auto_schema, direction):
        return {"type": "string", "format": "byte"}


ENVELOPE = inline_serializer(
    "Envelope",
    {
        "callId": fields.CharField(help_text="The `call_id` that came with the URL."),
        "subagentName": fields.CharField(),
        "event": fields.DictField(help_text="Its `status` and, for a result, its `kind` and its `output` or `error`."),
    },
)
TAKEN = inline_serializer("Taken", {"ok": fields.BooleanField(), "verdict": fields.CharField(required=False)})
REFUSED = inline_serializer(
    "Refused", {"ok": fields.BooleanField(), "error": fields.CharField(), "hint": fields.CharField(required=False)}
)
# By what follows the token: a summary, and the body.
CALLBACKS = {
    "": ("Settle a call with an envelope", ENVELOPE),
    "/result": ("Settle a deferred call with its result, as JSON, a form or text", OpenApiTypes.ANY),
    "/failure": ("Settle a deferred call with its error, as JSON, a form or text", OpenApiTypes.ANY),
    "/events": ("Report progress", ENVELOPE),
}


def stand_in(route, descriptions):
    """A view that only carries the description of each method."""
    methods = {method: describe(lambda self, request: None) for method, describe in descriptions.items()}
    options = {"authentication_classes": [], "renderer_classes": JSONView.renderer_classes}
    return path(route, type("View", (APIView,), methods | options).as_view())


def operation_id(summary):
    return re.sub(r"\W+", "_", summary.partition(",")[0].replace("'s", "").lower())


def described_callback(ending, summary, body):
    describe = extend_schema(
        operation_id=operation_id(summary),
        summary=summary,
        description="The token of the call's `callback_url` is the only credential. A repeat is harmless.",
        request={"application/json": body},
        responses={202: TAKEN, **dict.fromkeys([400, 404, 413, 415, 503], REFUSED)},
        auth=[{}],
        tags=["callbacks"],
    )
    return stand_in(f"{CALLBACK_PATH}<str:token>{ending}", {"post": describe})


def described(pattern):
    needs, methods = pattern.callback.cls.needs, {}
    for method in map(str.lower, needs):
        summary, given, status, answer = OPERATIONS[pattern.name, method]
        note = NOTES.get((pattern.name, method), "")
        owners = ", unless the session is the user's own" * pattern.callback.cls.serves_owners
        methods[method] = extend_schema(
            operation_id=operation_id(summary),
            summary=summary,
            description=f"Needs the permission `sessions_app.{needs[method.upper()]}`{owners}.{note}",
            parameters=[given] if given and method == "get" else [],
            request={"application/json": given} if given and method == "post" else None,
            responses={status: answer, **dict.fromkeys([400, 401, 403, 404, 409, 413, 503], ERROR)},
            auth=[{"token": []}],
            tags=[str(pattern.pattern).split("/")[2]],
        )
    return stand_in(str(pattern.pattern), methods)


def any_json(schema):
    """drf-spectacular writes "anything, or null" as a `oneOf`, which null fails by matching twice."""
    if schema.get("oneOf") == [{}, {"type": "null"}]:
        del schema["oneOf"]
    return schema


api_settings.DEFAULT_SCHEMA_CLASS = AutoSchema
with patched_settings(SETTINGS):
    routes = [described(each) for each in urls.urlpatterns if any(each.name == name for name, _ in OPERATIONS)]
    routes += [described_callback(ending, *parts) for ending, parts in CALLBACKS.items()]
    document = SchemaGenerator(patterns=routes).get_schema(public=True)
document = json.loads(json.dumps(document), object_hook=any_json)
for given in {given for (_, method), (_, given, _, _) in OPERATIONS.items() if given and method == "post"}:
    document["components"]["schemas"][given.__name__]["additionalProperties"] = False
for name, example in EXAMPLES.items():
    document["components"]["schemas"][name]["example"] = example
validate_schema(document)
if GENERATOR_STATS:
    raise SystemExit("The document has warnings.")
Path(sys.argv[1] if sys.argv[1:] else TARGET).write_text(json.dumps(document, indent=1) + "\n")
