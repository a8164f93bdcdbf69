"""Redaction takes out secrets, all of them, and nothing else."""

import logging
import sys
from dataclasses import replace

import pytest
from uvicorn.logging import AccessFormatter

from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.agents import Agent, MCPServer, Provider, Refuse, RemoteAgent, tool
from sessions_app.declarations import registry
from sessions_app.models import Hook, Session
from sessions_app.redaction import StreamRedactor, redaction_scope, storable, without_secrets
from tests.support.mcp_servers import CHANGING
from tests.support.peers import fake_peer
from tests.support.rows import everything_stored, fresh
from tests.support.shop import agent_with, await_event

KEY = "sk-the-tenants-own-key"
SETTINGS = {"OAUTH_ISSUER": "https://shop.example", "KEYSPACE": "customer_orders"}
ORDER = "Pay at https://shop.example/pay/7, from customer_orders"


@tool
def say(value: str) -> str:
    return value


def giving(text):
    return tool(name="give")(lambda: text)


def raising(text):
    @tool
    def fail() -> str:
        raise ValueError(text)

    return fail


@pytest.fixture
def server(tmp_path):
    """A real MCP server. Its tools `answer` and `refuse` fill their argument in from its environment."""

    def server(words="answer refuse", **env):
        (tmp_path / "tools").write_text(words)
        return MCPServer("x", command=[*CHANGING, tmp_path / "tools"], env=env)

    return server


@pytest.fixture
def run_with(layover):
    """Runs an agent whose provider has these fields, which the fixture `layover` would drop."""

    def run_with(agent, *steps, prompt="", **fields):
        with registry.registered(agent := replace(agent, provider=replace(layover.model.provider, **fields))):
            return layover.resume(engine.start_session(agent, layover.model.script(*steps, prompt=prompt)).turns.get())

    return run_with


@pytest.fixture
def seen(layover, caplog):
    """All that was stored, logged or sent to the model."""
    caplog.set_level("INFO")
    return lambda: everything_stored() + caplog.text + "".join(each.text for each in layover.model.requests)


def for_tenant(*tools, key=KEY, **options):
    provider = Provider(base_url="https://models.example/v1", api_key=key)
    return agent_with(*tools, configure=lambda agent, session: replace(agent, provider=provider), **options)


def test_a_servers_settings_change_nothing_of_its_agent_or_of_another(layover, server):
    steps = [call("say", value=ORDER), call("x_answer", value=ORDER), call("x_refuse", value=ORDER)]
    own = layover.run(agent_with(say, server(**SETTINGS)), steps, ORDER, prompt=ORDER)
    assert [result.endswith(ORDER) for result in layover.model.requests[-1].results] == [True] * 3

    other = layover.run(Agent("other", model="scripted", tools=[say]), call("say", value=ORDER), ORDER)

    assert (own.output, other.output, other.calls.get().result.output) == (ORDER, ORDER, ORDER)
    assert "[redacted]" not in everything_stored()


@pytest.mark.parametrize("word", ["ollama", "EMPTY", "none", "x", "not-needed", "postgres", "123456"])
def test_a_key_or_a_password_that_is_an_ordinary_word_changes_no_prompt_argument_result_or_answer(run_with, word):
    text = f"Use {word} for this"
    scout = RemoteAgent("scout", description="-", url="http://127.0.0.1:0", basic_auth=("ada", word))

    turn = run_with(agent_with(say, scout), call("say", value=text), text, prompt=text, api_key=word)

    said = turn.calls.get()
    assert (turn.prompt, said.arguments["value"], said.result.output, turn.output) == (text,) * 4
    assert "[redacted]" not in everything_stored()


def test_a_placeholder_key_changes_no_error(run_with):
    turn = run_with(agent_with(), Fail(404, "Try `ollama pull` first"), api_key="ollama")

    assert "Try `ollama pull` first" in turn.error


def test_a_password_that_is_an_ordinary_word_is_taken_only_out_of_its_own_agents_errors(layover, server):
    database = server(DATABASE_URI="postgres://crm:swordfish@db/crm")
    steps = [call("fail"), call("x_answer", value="{DATABASE_URI} has swordfish")]
    layover.run(agent_with(raising("Bad swordfish"), database), steps)
    own = layover.model.requests[-1].results

    layover.run(Agent("other", model="scripted", tools=[raising("Bad swordfish")]), call("fail"))

    assert own == ["The call failed: ValueError: Bad [redacted]", "postgres://[redacted]/crm has swordfish"]
    assert layover.model.requests[-1].results == ["The call failed: ValueError: Bad swordfish"]


def test_declared_credentials_are_taken_out_of_any_agents_errors_and_results(layover, server, seen):
    env = {
        "DATABASE_URI": "postgres://crm:s3cr%40t-pw@db/crm",
        "GITHUB_PERSONAL_ACCESS_TOKEN": "ghp_madeUp0123",
        "PGPASSWORD": "hunter2",
    }
    headers = {"Authorization": "Bearer made-up-bearer-1", "X-Api-Key": "made-up-api-key"}
    tools = [server(**env), MCPServer("crm", url="http://127.0.0.1:0/mcp", headers=headers)]
    provider = Provider(base_url="https://models.example/v1", api_key="sk-1234")
    secrets = ["s3cr%40t-pw", "s3cr@t-pw", "ghp_madeUp0123", "hunter2", "made-up-bearer-1", "made-up-api-key"]
    text = f"{env['DATABASE_URI']} {' '.join(secrets)} sk-1234 task-12345"

    with registry.registered(Agent("crm", model="m", provider=provider, tools=tools)):
        layover.run(agent_with(raising(text), giving(text)), [call("fail"), call("give")])

    safe = f"postgres://crm:[redacted]@db/crm {'[redacted] ' * 7}task-12345"
    assert layover.model.requests[-1].results == [f"The call failed: ValueError: {safe}", safe]
    assert [each for each in (*secrets, " sk-1234") if each in seen()] == []


@pytest.mark.parametrize("words", ["refuse", "blurt"], ids=["a tool's error", "its last words"])
def test_a_credential_under_any_name_is_taken_out_of_its_own_servers_errors(layover, server, seen, words):
    agent = agent_with(server(words, WIBBLE="correct-horse-battery"))

    layover.run(agent, call("x_refuse", value="It cannot log in with {WIBBLE}.") if words == "refuse" else "Sorry.")

    assert ("It cannot log in with [redacted]." in seen(), "horse" in seen()) == (True, False)


@pytest.mark.parametrize(
    ("fields", "secret"),
    [
        ({"api_key": "sk-1234"}, "sk-1234"),
        ({"api_key": "swordfish"}, "swordfish"),
        ({"api_key": lambda: "sk-1234"}, "sk-1234"),
        ({"api_key": lambda: "eyJ" + "made.Up9" * 200}, "eyJ" + "made.Up9" * 200),
        ({"headers": {"X-Wibble": "correct-horse-battery"}}, "correct-horse-battery"),
    ],
    ids=["short", "a word", "from a function", "longer than an error", "under any name"],
)
def test_what_a_provider_was_given_is_taken_out_of_its_error(run_with, seen, fields, secret):
    turn = run_with(agent_with(), Fail(401, f"Bad key {secret}"), **fields)

    assert ("Bad key [redacted]." in turn.error, secret[:20] in seen()) == (True, False)


def test_a_key_in_a_providers_address_is_not_logged(layover, run_with, seen):
    run_with(agent_with(), "Hello.", base_url=f"{layover.model.url}?api_key=made-up-1234")

    assert ("api_key=[redacted]" in seen(), "made-up-1234" in seen()) == (True, False)


def test_a_remote_agents_basic_login_is_taken_out_of_its_error(layover, seen):
    with fake_peer() as peer:
        peer.answer = lambda request: (401, {"error": f"Not {request.headers['Authorization']}, or swordfish"})
        scout = RemoteAgent("scout", description="-", url=peer.url, basic_auth=("ada", "swordfish"))
        layover.run(agent_with(scout), call("scout", message="Go."))

    assert "Not Basic [redacted], or [redacted]" in layover.model.requests[-1].results[0]
    assert "swordfish" not in seen()


def test_a_key_from_a_function_is_taken_out_of_later_work_without_asking_for_it(layover, run_with, seen):
    keys = ["sk-the-second-key", KEY]

    run_with(agent_with(raising(f"Bad {KEY}"), giving([KEY])), [call("fail"), call("give")], api_key=keys.pop)

    assert layover.model.requests[-1].results == ["The call failed: ValueError: Bad [redacted]", '["[redacted]"]']
    assert (keys, KEY in seen()) == ([], False)


def test_a_key_in_the_error_of_an_api_key_function_is_taken_out(run_with, seen):
    def fetch():
        raise ValueError(f"The client secret {KEY} has expired")

    turn = run_with(agent_with(), "Hello.", api_key=fetch)

    assert ("The client secret [redacted] has expired" in turn.session.last_error, KEY in seen()) == (True, False)


@pytest.mark.parametrize("key", [KEY, "sk-1234", "postgres://crm:swordfish@db"])
def test_a_key_in_the_error_of_configure_is_taken_out(layover, seen, key):
    def configure(agent, session):
        raise LookupError("The vault refuses 'acme'") from ValueError(f"Bad {key}")

    turn = layover.run(agent_with(configure=configure), "Hello.")

    assert "LookupError: The vault refuses 'acme' (caused by ValueError: Bad " in turn.session.last_error
    assert [each for each in (KEY, "sk-1234", "swordfish") if each in seen()] == []


@pytest.mark.parametrize("step", ["Hello.", Fail(400, "No")], ids=["completed", "failed"])
@pytest.mark.parametrize("key", [KEY, "swordfish"])
def test_a_tenants_key_is_taken_out_of_a_hooks_error(layover, seen, step, key):
    def on_finished(turn):
        raise ValueError(f"Billing refuses {key}")

    layover.run(for_tenant(key=key, on_finished=on_finished), step)

    assert (Hook.objects.get().last_error, key in seen()) == ("ValueError: Billing refuses [redacted]", False)


@pytest.mark.both_databases
def test_a_tenants_key_is_taken_out_of_callbacks_though_configure_does_not_run(layover, shop, client, seen):
    asked, tenant = [], for_tenant(*shop.agent.tools)

    def configure(agent, session):
        asked.append(session)
        return tenant.configure(agent, session)

    turn = layover.run(replace(tenant, configure=configure), call("build"))
    url, before = turn.calls.get().callback_url, len(asked)

    for route in ("events", "nowhere", "failure", "result"):
        client.post(f"{url}/{route}", {"error": f"Bad key {KEY}"}, content_type="application/json")

    assert (len(asked), layover.resume(turn).state) == (before, "completed")
    assert ("Bad key [redacted]" in layover.model.requests[-1].results[0], KEY in seen()) == (True, False)


def test_a_tenants_key_is_taken_out_of_what_an_operator_pastes(layover, shop):
    job = layover.run(for_tenant(*shop.agent.tools), call("build")).calls.get()

    engine.resolve(job.pk, f"Bad key {KEY}", failed=True)

    assert job.turn.calls.get().result.output == "Bad key [redacted]"


@pytest.mark.no_runtime
def test_uvicorns_access_log_has_no_callback_token(caplog):
    path = f"/eve/v1/callback/lcb_{'a' * 43}/result"

    logging.getLogger("uvicorn.access").warning('%s - "%s %s HTTP/%s" %d', "127.0.0.1:1", "POST", path, "1.1", 202)

    line = AccessFormatter("%(request_line)s", use_colors=False).format(caplog.records[-1])
    assert line == "POST /eve/v1/callback/[redacted]/result HTTP/1.1"


def test_a_key_that_was_rotated_during_a_wait_is_still_known(layover, shop, client, seen):
    keys = [KEY]

    def configure(agent, session):
        if not keys:
            raise Refuse
        return for_tenant(key=keys[0]).configure(agent, session)

    turn = layover.run(agent_with(*shop.agent.tools, configure=configure), call("build"), call("build"))
    keys[0] = "sk-the-tenants-next-key"
    client.post(f"{turn.calls.get().callback_url}/result", "Done", content_type="text/plain")
    layover.resume(turn)

    client.post(f"{turn.calls.open().get().callback_url}/result", f"{KEY} {keys.pop()}", content_type="text/plain")

    assert turn.calls.last().result.output == "[redacted] [redacted]"


def test_a_tenants_key_in_a_keyed_event_does_not_reach_the_model(layover):
    layover.run(for_tenant(await_event), call("await_event", key="paid"))

    layover.deliver("paid", f"Bad key {KEY}")

    assert "Bad key [redacted]" in layover.model.requests[-1].results[0]


def test_one_tenants_key_changes_nothing_of_anothers(layover):
    layover.run(for_tenant(key="invoice-2026-0007"), "Hello.")

    turn = layover.run(for_tenant(say), call("say", value="invoice-2026-0007"))

    assert turn.calls.get().result.output == "invoice-2026-0007"


def test_a_session_keeps_few_fingerprints_and_none_of_declared_keys(layover, run_with):
    keys = (f"sk-fresh-key-{number}" for number in range(100))
    run_with(agent_with(say), "Hello.", api_key=KEY)
    assert Session.objects.get().key_fingerprints == ""

    turn = run_with(agent_with(say), *[call("say", value="a")] * 36, api_key=keys.__next__)

    assert (turn.state, len(fresh(turn.session).key_fingerprints.split())) == ("completed", 33)


def agents(count):
    def declared(name):
        tokens = (f"tok-{name}-{number:02}" for number in range(20))
        remotes = (RemoteAgent(token[-2:], description="-", url="http://127.0.0.1:0", token=token) for token in tokens)
        return Agent(name, model="m", tools=list(remotes))

    return registry.registered(*(declared(f"a{number:03}") for number in range(count)))


def test_redaction_makes_as_many_calls_with_a_hundred_agents_as_with_one():
    def redact():
        with redaction_scope():
            assert storable({"key": "tok-a000-07"}) == {"key": "[redacted]"}
            assert StreamRedactor().feed("Take tok-a000-07 or tok-") == "Take [redacted] or "

    def calls_with(count):
        calls = []
        with agents(count):
            redact()
            sys.setprofile(lambda frame, event, argument: calls.append(event))
            try:
                redact()
            finally:
                sys.setprofile(None)
        return len(calls)

    assert calls_with(100) == calls_with(1)


def test_a_turn_collects_no_other_agents_secrets(layover, monkeypatch):
    agent, asked = layover.use(agent_with(say)), []
    with agents(3):
        without_secrets("")
        monkeypatch.setattr(RemoteAgent, "secrets", lambda self: asked.append(self) or ())

        turn = layover.resume(engine.start_session(agent, layover.model.script(call("say", value="a"))).turns.get())

    assert (turn.state, asked) == ("completed", [])


def test_a_secret_is_known_for_as_long_as_it_is_declared(configure):
    text = "tok-a000-07 gho_madeUp0123"
    assert without_secrets(text) == text
    with agents(1):
        assert without_secrets(text) == "[redacted] gho_madeUp0123"

    configure(GITHUB_TOKEN="gho_madeUp0123")

    assert without_secrets(text) == "tok-a000-07 [redacted]"
