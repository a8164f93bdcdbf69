"""Keeping callback tokens, and the keys of the work under way, out of what a project sends to Sentry."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import sentry_sdk
from celery.signals import task_prerun
from django.core.signals import request_started
from sentry_sdk.scope import add_global_event_processor

from sdk_bridge.redaction import REDACTED, is_ordinary, redacted, spans_in_error, spellings

from .models.call import CALLBACK_PATH
from .redaction import on_start_of_work, without_work_secrets

# Sentry's last look at each kind of thing that it sends. An event processor would run before the request is added.
HOOKS = ("before_send", "before_send_transaction", "before_send_span", "before_send_log", "before_send_metric")
OWN_TOKEN = re.compile(r"lcb_[\w-]{16,}")  # even if Sentry has cut it short
# A caller's token has no prefix. It is in its callback URL, or in the field `token` of its request's JSON.
CALLERS_TOKEN = re.compile(rf'(?:/{CALLBACK_PATH}|"token\\*": ?\\*")([\w.~%:=+-]{{8,}})')


def install() -> None:
    """Hook Sentry's client now, and whenever work starts, since `sentry_sdk.init` may be called later."""
    hook_client()
    request_started.connect(hook_client)
    request_started.receivers.insert(0, request_started.receivers.pop())  # each receiver's span may name the URL
    on_start_of_work.append(hook_client)
    task_prerun.connect(hook_client)
    add_global_event_processor(_hook_client_before)


def hook_client(**signal_arguments: object) -> None:
    """Put redaction after the project's own hooks, once for each client."""
    if (client := sentry_sdk.get_client()).is_active():
        for name in (name for name in HOOKS if not isinstance(client.options.get(name), RedactingHook)):
            theirs = client.options.get(name) or client.options.get("_experiments", {}).get(name)
            client.options[name] = RedactingHook(theirs)


def _hook_client_before(event: Any, hint: object) -> Any:
    hook_client()
    return event


@dataclass(frozen=True)
class RedactingHook:
    theirs: Callable[[Any, Any], Any] | None

    def __call__(self, item: Any, hint: Any) -> Any:
        item = self.theirs(item, hint) if self.theirs else item
        tokens = spellings(each for token in _callers_tokens(item) for each in (token, unquote(token)))
        return _redacted(item, {token for token in tokens if not is_ordinary(token)})


def _callers_tokens(value: Any) -> Iterator[str]:
    match value:
        case str():
            yield from CALLERS_TOKEN.findall(value)
        case dict():
            if "url" in value and isinstance(token := value.get("token"), str):
                yield token
            yield from _callers_tokens(list(value.values()))
        case list() | tuple():
            yield from (token for each in value for token in _callers_tokens(each))


def _redacted(value: Any, tokens: set[str]) -> Any:
    match value:
        case str():
            return without_work_secrets(OWN_TOKEN.sub(REDACTED, redacted(value, spans_in_error(value, tokens))))
        case dict():
            return {_redacted(name, tokens): _redacted(each, tokens) for name, each in value.items()}
        case list() | tuple():
            return [_redacted(each, tokens) for each in value]
    return value
