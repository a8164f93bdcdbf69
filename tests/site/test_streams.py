"""Streams between real processes."""

import sys
from contextlib import ExitStack, contextmanager

import psutil
import psycopg
import pytest
from playwright.sync_api import expect
from redis import Redis as Client

from sdk_bridge.testing import Fail, Typing, call, in_order
from tests.support.ag_ui import Reader, RealClient, by_id, events_in, user
from tests.support.deployment import LAYOVER, TOKEN, kill
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs

WORDS = " ".join(f"word{number}" for number in range(40))
PLAIN_ASGI = "django.core.asgi:get_asgi_application"


@contextmanager
def stream(site, session):
    with site.api.stream("GET", f"turns/{site.turn(session)['id']}/stream") as response:
        yield events_in(response)


def serve_with(site, *command):
    process = site.spawn(sys.executable, "-m", *command, DJANGO_SETTINGS_MODULE="sessions_app.site.settings")
    eventually(site.is_up)
    return process


@pytest.mark.full
def test_the_real_client_chats_across_kills(deploy, model):
    site = deploy(CHAT=1)
    server = site.serve()
    address = {"url": f"{site.url}/agents/chat/ag-ui", "headers": {"Authorization": f"Bearer {TOKEN}"}, "threadId": "t"}
    steps = ["Let me look.", call("look", value="a")], call("question", value="Which?"), call("locate")
    prompt = model.script(*steps, in_order(Typing(0.2, f"Lost {WORDS}"), Typing(0.01, WORDS)))
    tools = [{"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}]

    with RealClient() as client:
        first = client.run(open=address, messages=[user(prompt)], tools=tools)
        [interrupt] = first.events[-1]["outcome"]["interrupts"]
        assert (first.error, interrupt["message"]) == (None, "Which?")

        kill(server)
        server = site.serve()
        assert client.run(open=address).events[-1]["outcome"]["interrupts"] == [interrupt]
        second = client.run(resume=[{"interruptId": interrupt["id"], "status": "resolved", "payload": "Red"}])
        [use] = second.events[-1]["outcome"]["pendingToolCallIds"]

        result = {"id": "mine", "role": "tool", "toolCallId": use, "content": "Oslo"}
        cut = client.run(lambda event: "word2" in event.get("delta", "") and kill(server), messages=[result])
        assert cut.messages[-1]["content"].startswith("Lost")
        site.serve()
        third = client.run()
        failed = client.run(messages=[user(model.script(Fail(400, "No such model")))])

    assert (second.error, third.error, third.events[-1]["result"]) == (None, None, WORDS)
    assert list(by_id(third.messages).values()) == [
        ("user", prompt),
        ("assistant", "Let me look."),
        ("look", "{}"),
        ("tool", "The tool ran."),
        ("question", "{}"),
        ("tool", "Red"),
        ("locate", "{}"),
        ("tool", "Oslo"),
        ("assistant", WORDS),
    ]
    assert (failed.events[-1]["type"], failed.events[-1]["message"]) == ("RUN_ERROR", "The turn failed.")
    assert [start["tool"] for start in site.starts()] == ["look", "question"]


@pytest.mark.full
def test_drafts_cross_processes_and_the_loss_of_redis_loses_no_text(deploy, postgres, redis):
    site = deploy(DATABASE_URL=postgres.new_database(), REDIS_URL=redis.url)
    site.serve("--no-worker")
    site.worker()

    for loses_redis in (True, False):
        with stream(site, session := site.start(Typing(0.1, WORDS))) as source:
            reader = Reader().read(source, lambda reader: reader.has("word1 "))
            assert not reader.has("word39")
            if loses_redis:
                redis.stop()
            assert (
                reader.read(source).said[1:] == [("assistant", WORDS)] == [("assistant", site.turn(session)["output"])]
            )
        if loses_redis:
            redis.start()
    assert "Streams cannot listen to Redis" in site.log


@pytest.mark.parametrize("server", ["serve", "Django's own ASGI handler"])
@pytest.mark.full
def test_an_open_stream_holds_no_thread_and_no_connection(deploy, postgres, redis, server):
    site = deploy(DATABASE_URL=(url := postgres.new_database()), REDIS_URL=redis.url)
    flags = ["--factory", PLAIN_ASGI, "--port", str(site.port)]
    web = psutil.Process((site.serve("--no-worker") if server == "serve" else serve_with(site, "uvicorn", *flags)).pid)
    session, files = site.start("Done."), web.num_fds()

    with ExitStack() as stack, psycopg.connect(url, autocommit=True) as database:
        sources = [stack.enter_context(stream(site, session)) for _ in range(60)]
        readers = [Reader().read(source, lambda reader: reader.said) for source in sources]
        connections = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        eventually(lambda: web.num_threads() < 20 and database.execute(connections).fetchone()[0] < 20, 20)

        site.worker()
        for reader, source in zip(readers[:30], sources, strict=False):
            assert reader.read(source).said[-1] == ("assistant", "Done.")

    eventually(lambda: web.num_fds() < files + 20, 20)
    assert "Traceback" not in site.log


def test_a_reader_that_leaves_is_forgotten(deploy, redis):
    site = deploy(REDIS_URL=redis.url)
    site.serve("--no-worker")

    with stream(site, site.start("Done.")) as source, Client.from_url(redis.url) as client:
        next(source)
        eventually(client.pubsub_channels)

    with Client.from_url(redis.url) as client:
        eventually(lambda: not client.pubsub_channels(), 5)


def test_under_wsgi_streams_leave_a_thread_for_callbacks(deploy, redis):
    site = deploy(REDIS_URL=redis.url)
    serve_with(site, "waitress", "--threads=2", f"--listen=127.0.0.1:{site.port}", "sessions_app.site.wsgi:application")
    site.worker()
    job = site.job(session := site.start(call("build", value="a"), "Built."))

    with stream(site, session) as source:
        reader = Reader().read(source, lambda reader: reader.waiting)
        assert site.api.get(f"turns/{site.turn(session)['id']}/stream").json()["code"] == "too_many_streams"
        assert site.finish(job, "ok").status_code == 202
        assert reader.read(source).said[-1] == ("assistant", "Built.")


@pytest.mark.full
def test_the_console_shows_text_as_it_comes(site, page):
    session = site.start(Typing(0.15, f"<b>{WORDS}"))
    page.goto(f"session/{session}/change/")

    expect(page.locator(".lay-draft")).to_contain_text("<b>word0 word1 ")
    assert site.turn(session)["state"] == "running"
    expect(page.locator(".lay-draft")).to_contain_text("<b>word0 word1 word2 word3 word4 word5 word6 word7 word8")
    expect(page.locator(".lay-draft")).to_have_count(0)
    expect(page.get_by_text(WORDS)).to_have_count(1)


def test_run_shows_text_as_it_comes(deploy, model):
    site = deploy()
    process = site.spawn(*LAYOVER, "run", "worker", model.script(Typing(0.1, WORDS)))

    assert "word39" not in eventually(lambda: "word1 " in site.log and site.log)
    assert (process.wait(60), site.log.count(WORDS)) == (0, 2)
