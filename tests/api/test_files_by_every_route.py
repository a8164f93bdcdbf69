"""Files as people save them: the model reads them, their bytes are kept, and their sender is told what is left out."""

import base64
import sys
from io import StringIO

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from django.db import connection

from sdk_bridge.remote import Outcome, RemoteFile
from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Attachment, MCPServer, tool
from sessions_app.engine import files
from sessions_app.features.remote.results import settle_with
from sessions_app.models import Session, StoredAttachment, TerminalEvent, Turn
from sessions_app.text.file_text import text_of
from tests.support.ag_ui import events_in, user
from tests.support.console import CONSOLE, button, words
from tests.support.files import ORDERS, ROWS, WINDOWS_CSV, xlsx
from tests.support.rows import parked_call, remote_call, user_with
from tests.support.shop import agent_with, past

WITHHELD = "The model gets only its name, since it is no spreadsheet or text."
IN_PART = "The model gets only a part: 98,456 of 226,300 bytes are left out, from line 3,094 to line 6,269."
CSV_ROWS = "Name;Ort;Betrag\nJürgen Müller;Köln;19,80 €\n"
SHEET_ROWS = '[The sheet "Kunden", as CSV:]\nName,Ort,Betrag\nJürgen Müller,Köln,"19,80 €"\n'
SAVED = [("a.csv", WINDOWS_CSV, CSV_ROWS), ("a.xlsx", xlsx(Kunden=ROWS), SHEET_ROWS)]

MCP_SERVER = """
from mcp import types
from mcp.server.mcpserver import MCPServer

server = MCPServer("files")

@server.tool(structured_output=False)
def fetch(blob: str):
    return types.EmbeddedResource(resource=types.BlobResourceContents(uri="file:///a", blob=blob))

server.run()
"""


class Routes:
    """Each method sends a prompt with files, and returns what the sender is told of them."""

    def __init__(self, api, console, folder):
        self.api, self.browser, self.folder = api, console, folder

    def python(self, **sent):
        session = engine.start_session("shop", "Read.", attachments=[Attachment(*each) for each in sent.items()])
        return " ".join(file.left_out for file in session.turns.get().attachments.all())

    def rest(self, **sent):
        given = [{"name": name, "data": encoded(data)} for name, data in sent.items()]
        reply = self.api.post("/api/v1/sessions", {"agent": "shop", "prompt": "Read.", "attachments": given}).json()
        return " ".join(file["left_out"] for file in reply["turns"][0]["attachments"])

    def console(self, **sent):
        given = [SimpleUploadedFile(*each) for each in sent.items()]
        fields = {"agent": "shop", "prompt": "Read.", "attachments": given}
        return words(self.browser.post(f"{CONSOLE}session/add/", fields, follow=True))

    def chat(self, **sent):
        sources = ({"type": "data", "value": encoded(data), "mimeType": "text/csv"} for data in sent.values())
        message = user([{"type": "document", "source": source} for source in sources])
        response = self.api.post("/agents/shop/ag-ui", {"threadId": "t", "runId": "r", "messages": [message]})
        snapshot = next(event for event, _ in events_in(response) if event["type"] == "MESSAGES_SNAPSHOT")
        response.close()
        return " ".join(file["leftOut"] for file in snapshot["messages"][0]["metadata"]["attachments"])

    def a2a(self, **sent):
        parts = [{"raw": encoded(data), "filename": name} for name, data in sent.items()]
        message = {"messageId": "m", "role": "ROLE_USER", "parts": parts}
        params = {"message": message, "configuration": {"returnImmediately": True}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
        reply = self.api.post("/agents/shop/a2a", body, headers={"A2A-Version": "1.0"}).json()
        if "error" in reply:
            return reply["error"]["message"]
        return " ".join(file["leftOut"] for file in reply["result"]["task"].get("metadata", {}).get("attachments", ()))

    def command(self, **sent):
        for name, data in sent.items():
            (self.folder / name).write_bytes(data)
        flags = [f"--attach={self.folder / name}" for name in sent]
        call_command("run", "shop", "Read.", *flags, stdout=StringIO(), stderr=(told := StringIO()))
        return told.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.fixture
def routes(layover, api, admin_client, tmp_path):
    layover.model.default = "Done."
    layover.use(agent_with(serve_chat=True, serve_remote=True))
    return Routes(api, admin_client, tmp_path)


@pytest.fixture(params=["python", "rest", "console", "chat", "a2a", "command"])
def send(request, routes):
    return getattr(routes, request.param)


@pytest.fixture
def readings(monkeypatch):
    """For each time that a file is read, whether a transaction was open."""
    seen = []
    monkeypatch.setattr(files, "text_of", lambda *file: seen.append(connection.in_atomic_block) or text_of(*file))
    return seen


@pytest.mark.both_databases
def test_the_model_reads_the_rows_and_each_file_is_read_once_under_no_lock(layover, send, readings):
    told = send(**{name: data for name, data, _ in SAVED})
    layover.work()

    assert all(f"]\n{rows}[End of the file.]" in layover.model.requests[-1].messages[-1][1] for *_, rows in SAVED)
    assert [file.data for file in StoredAttachment.objects.all()] == [data for _, data, _ in SAVED]
    assert ("The model gets only" in told, readings) == (False, [False, False])


def test_the_sender_is_told_of_a_file_that_no_model_can_be_given(send):
    assert WITHHELD in send(song=b"ID3\x04\0\0\xff")


def test_a_long_csv_is_cut_at_line_ends_and_the_sender_is_told(layover, send):
    told = send(orders=ORDERS.encode())
    layover.work()

    lines = layover.model.requests[-1].messages[-1][1].partition("follows.]\n")[2].splitlines()
    gap = IN_PART.partition(": ")[2]
    assert lines == [
        *ORDERS.splitlines()[:3093],
        f"[Cut here: {gap}]",
        *ORDERS.splitlines()[6269:],
        "[End of the file.]",
    ]
    assert IN_PART in told


def test_a_guessed_encoding_is_named_to_the_model_the_sender_and_the_console(layover, routes, api):
    assert "read as windows-1252" in routes.console(a=WINDOWS_CSV)
    layover.work()

    [file] = api.get(f"/api/v1/sessions/{Session.objects.get().pk}").json()["turns"][0]["attachments"]
    assert file["guessed_encoding"] == "windows-1252"
    assert "Its encoding was guessed to be windows-1252." in layover.model.requests[-1].text


def test_a_file_is_stored_as_given_and_the_model_reads_no_secret_in_it(layover, routes, api, configure):
    configure(GITHUB_TOKEN=(key := "ghp_a-secret-of-the-site"))
    sent = {"a": f"key,{key}\r\n".encode(), "b": f"key,{key}".encode("utf-16"), "c": xlsx(Keys=[["key", key]])}

    routes.rest(**sent)
    layover.work()

    stored = StoredAttachment.objects.all()
    assert [(api.get(f"/api/v1/attachments/{file.pk}").content, file.size) for file in stored] == [
        (data, len(data)) for data in sent.values()
    ]
    assert (layover.model.requests[-1].text.count("key,[redacted]"), key in layover.model.requests[-1].text) == (
        3,
        False,
    )


@pytest.mark.no_runtime
def test_later_prompts_read_their_files_under_no_lock(routes, readings, admin_client):
    routes.python(a=WINDOWS_CSV)
    first = Turn.objects.get()
    Turn.objects.filter(pk=first.pk).update(state="failed", ended_at=past())

    engine.send_prompt(first.session, "More.", attachments=[Attachment("a", WINDOWS_CSV)])
    admin_client.post(button(admin_client.get(f"{CONSOLE}turn/"), "prompt-again", first))
    fields = {"prompt": "More.", "attachments": SimpleUploadedFile("a", WINDOWS_CSV)}
    admin_client.post(f"{CONSOLE}session/act/prompt/?id={first.session_id}", fields)

    assert ([file.text for file in StoredAttachment.objects.all()], readings) == ([CSV_ROWS] * 4, [False] * 3)


def of_the_shop(user, sessions):
    return sessions.filter(agent="shop")


@pytest.mark.no_runtime
def test_the_files_of_staff_who_see_only_some_sessions_are_read_under_no_lock(routes, readings, api_as, configure):
    configure(STAFF_SESSIONS=f"{__name__}.of_the_shop")
    routes.api = api_as(user_with("add_session", "view_session"))

    assert (routes.rest(a=WINDOWS_CSV), readings) == ("", [False])


def test_a_tools_files_are_read_and_the_console_names_what_is_left_out(layover, admin_client):
    @tool
    def export() -> list:
        return [*(Attachment(name, data) for name, data, _ in SAVED), Attachment("a.bin", bytes(9))]

    turn = layover.run(agent_with(export), call("export"))

    assert all(rows in layover.model.requests[-1].results[0] for *_, rows in SAVED)
    assert WITHHELD in words(admin_client.get(f"{CONSOLE}session/{turn.session_id}/change/"))


@pytest.mark.full
def test_an_mcp_servers_files_are_read(layover):
    server = MCPServer("files", command=[sys.executable, "-c", MCP_SERVER])

    layover.run(agent_with(server), *(call("files_fetch", blob=encoded(data)) for _, data, _ in SAVED), "Done.")

    assert all(rows in layover.model.requests[-1].text for *_, rows in SAVED)


@pytest.mark.no_runtime
def test_a_remote_agents_files_are_read_under_no_lock(layover, readings):
    outcome = Outcome(True, [RemoteFile(name, "", data, "") for name, data, _ in SAVED])

    settle_with(remote := remote_call(), TerminalEvent.Source.POLL, outcome)

    assert ([file.text for file in remote.attachments.all()], readings) == ([CSV_ROWS, SHEET_ROWS], [False, False])


def test_a_tools_long_text_is_cut_at_a_line_end(layover):
    @tool
    def export() -> str:
        return ORDERS

    layover.run(agent_with(export), call("export"))

    assert ",19.80\n\n\n[Cut here" in layover.model.requests[-1].results[0]


@pytest.mark.no_runtime
def test_a_file_in_a_webhooks_form_is_read(layover, client):
    form = {name: SimpleUploadedFile(name, data) for name, data, _ in SAVED}
    more = [SimpleUploadedFile("b.xlsx", SAVED[1][1]) for _ in range(10)]

    client.post(f"{parked_call().callback_url}/result", {**form, "more": more})

    *read, last = (output := TerminalEvent.objects.get().output).pop("more")
    assert (output, read) == ({name: rows for name, _, rows in SAVED}, [SHEET_ROWS] * 9)
    assert "only the first 10 spreadsheets" in last


@pytest.mark.no_runtime
def test_the_command_names_a_file_that_it_cannot_open(routes):
    with pytest.raises(CommandError, match=r"Cannot read /nowhere\.csv: No such file"):
        call_command("run", "shop", "Read.", "--attach=/nowhere.csv")
    assert not Session.objects.exists()


@pytest.mark.no_runtime
@pytest.mark.parametrize(
    ("text", "encoding", "charset", "guess"),
    [
        ("Dose,50 µg,£3", "cp1252", "Windows-1252", ""),
        ("Köln", "utf-16-le", "UTF-16LE", ""),
        (CSV_ROWS, "cp1252", "utf-8", "windows-1252"),
        (CSV_ROWS, "cp1252", "nonsense", "windows-1252"),
    ],
)
def test_a_charset_that_the_sender_names_replaces_the_guess(layover, api, text, encoding, charset, guess):
    layover.use(agent_with())
    file = {"name": "a.csv", "media_type": f"text/csv; charset={charset}", "data": encoded(text.encode(encoding))}

    api.post("/api/v1/sessions", {"agent": "shop", "prompt": "Read.", "attachments": [file]})

    stored = StoredAttachment.objects.get()
    assert (stored.text, stored.guessed_encoding, stored.media_type) == (text, guess, "text/csv")
