"""A run that gives CopilotKit its suggestions. The model is asked on a background thread, so no request waits."""

import threading
import uuid

from ag_ui import core as ag
from django.db import connections

from sdk_bridge import jsontext
from sessions_app.agents import Agent, Refuse
from sessions_app.engine.background import run_in_background
from sessions_app.engine.pubsub import mailboxes
from sessions_app.engine.streams.client_state import EventWithId
from sessions_app.engine.streams.loop import FollowingLoop
from sessions_app.engine.streams.parts import ToolCall
from sessions_app.logs import logger
from sessions_app.models import Session
from sessions_app.redaction import redaction_scope, safe_traceback

from .suggestions import TOOL, NoSuggestions, suggest

_threads = threading.Semaphore(16)  # limits the suggestions that one process writes at a time


class SuggestionRun(FollowingLoop[EventWithId]):
    has_ended = False

    def __init__(self, agent: Agent, session: Session, task: str, *, thread_id: str, run_id: str) -> None:
        self._key = str(uuid.uuid4())  # of its channel, and of its one message
        started = ag.RunStartedEvent(thread_id=thread_id, run_id=run_id, protocol_version=ag.PROTOCOL_VERSION)
        super().__init__(self._key, (started, ""))
        self._finished = ag.RunFinishedEvent(thread_id=thread_id, run_id=run_id)
        self._events: list[ag.BaseEvent] = []
        if _threads.acquire(blocking=False):
            run_in_background("layover-suggest", lambda: self._work(agent, session, task))
        else:
            self._events = [ag.RunErrorEvent(message="Too many suggestions are being written.", code="refused")]

    def read_rows(self) -> list[EventWithId]:
        events = [(event, "") for event in self._events]
        self.has_ended = bool(events)
        return events

    def _work(self, agent: Agent, session: Session, task: str) -> None:
        try:
            with redaction_scope():
                events = self._outcome(agent, session, task)
            connections.close_all()
        finally:
            _threads.release()
        self._events = events
        mailboxes.deliver(self._key, None)

    def _outcome(self, agent: Agent, session: Session, task: str) -> list[ag.BaseEvent]:
        try:
            arguments = jsontext.dumps({"suggestions": suggest(agent, session, task)})
        except Refuse as refusal:
            return [ag.RunErrorEvent(message=refusal.words, code="refused")]
        except NoSuggestions as why:
            logger.warning("session=%s %s", session.id, why)
            return [ag.RunErrorEvent(message=str(why), code="failed")]
        except Exception as error:  # a provider's error may quote the instructions, so only the log gets it
            logger.error("session=%s Suggestions failed:\n%s", session.id, safe_traceback(error))
            return [ag.RunErrorEvent(message="Suggestions failed. The server's log has the cause.", code="failed")]
        return [*ToolCall(f"{self._key}:0", self._key, TOOL, arguments).events(), self._finished]
