"""Files on their way in and out, over REST and in the console."""

import base64

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from sessions_app import engine
from sessions_app.agents import Attachment
from sessions_app.declarations.attachments import MAX_BYTES
from sessions_app.models import Session, StoredAttachment, Turn
from tests.support.console import CONSOLE, button, tags, words
from tests.support.files import png
from tests.support.shop import agent_with, past

pytestmark = [pytest.mark.no_runtime, pytest.mark.both_databases]


@pytest.fixture(autouse=True)
def agent(layover):
    return layover.use(agent_with())


def encoded(data, **fields):
    return {"name": "a.png", "data": base64.encodebytes(data).decode(), **fields}


def test_a_file_of_the_largest_size_goes_in_and_comes_back(api):
    data = png(1).ljust(MAX_BYTES, b"\xff")
    session = api.post("/api/v1/sessions", {"agent": "shop", "prompt": "Hi.", "attachments": [encoded(data)]}).json()
    turn = api.post(
        f"/api/v1/sessions/{session['id']}/turns", {"prompt": "And?", "attachments": [encoded(b"", name="é.txt")]}
    ).json()

    [file] = session["turns"][0]["attachments"]
    assert (file["media_type"], file["size"], turn["attachments"][0]["name"]) == ("image/png", MAX_BYTES, "é.txt")
    assert ((response := api.get(file["url"])).content == data, response["Content-Type"]) == (True, "image/png")


@pytest.mark.parametrize(
    ("attachments", "status", "said"),
    [
        ([encoded(b"a") | {"data": "data:image/png;base64,YQ=="}], 400, "data: This must be base64"),
        ([encoded(b"a") | {"data": 7}], 400, "data: This must be base64"),
        ([{"data": "YQ=="}], 400, "name: This field is required"),
        ([encoded(b"a", media_type="picture")], 400, "must look like image/png"),
        ([encoded(b"a")] * 11, 400, "no more than 10"),
        ("a.png", 400, "attachments: Expected a list"),
        (lambda: [encoded(bytes(MAX_BYTES + 1))], 400, "The limit is 10,485,760"),
        (lambda: [encoded(bytes(12 * 2**20))], 413, "limit of 15 MiB"),
    ],
)
def test_a_wrong_file_starts_nothing(api, attachments, status, said):
    attachments = attachments() if callable(attachments) else attachments

    response = api.post("/api/v1/sessions", {"agent": "shop", "prompt": "Hi.", "attachments": attachments})

    assert (response.status_code, Session.objects.count()) == (status, 0)
    assert said in response.json()["error"]


@pytest.mark.parametrize("media_type", ["text/html", "image/svg+xml", "image/png", "application/javascript"])
def test_no_file_is_served_as_a_page(api, admin_client, agent, media_type):
    page = Attachment('../<b>"\r\nX: é\0\ud800.html', b"<script>alert(1)</script>", media_type)
    session = engine.start_session(agent, "Hi.", attachments=[page])
    key = StoredAttachment.objects.get().pk

    for response in (api.get(f"/api/v1/attachments/{key}"), admin_client.get(f"{CONSOLE}session/attachment/{key}/")):
        assert (response["Content-Type"], response["X-Content-Type-Options"]) == ("application/octet-stream", "nosniff")
        assert response["Content-Disposition"].startswith("attachment; filename*=utf-8''.._")
        assert (response["Content-Security-Policy"], response.content) == ("sandbox; default-src 'none'", page.data)
    shown = admin_client.get(f"{CONSOLE}session/{session.pk}/change/")
    assert ("../<b>" in words(shown), "../<b>" in shown.text, "picture-" in shown.text) == (True, False, False)


def test_an_upload_as_a_form_is_told_what_to_send(api):
    response = api.generic("POST", "/api/v1/sessions", png(1), "multipart/form-data; boundary=x")

    assert (response.status_code, "base64" in response.json()["hint"]) == (400, True)


def test_a_form_that_is_sent_again_with_other_metadata_or_files_is_no_repeat(admin_client):
    for tenant, red in [("acme", 1), ("acme", 1), ("globex", 1), ("globex", 2)]:
        more = {"metadata": f'{{"tenant": "{tenant}"}}', "attachments": SimpleUploadedFile("a.png", png(red))}
        admin_client.post(f"{CONSOLE}session/add/", {"agent": "shop", "prompt": "Hi.", "idempotency_key": "k", **more})

    assert Session.objects.count() == 3


def test_the_console_takes_files_shows_pictures_and_sends_them_again(admin_client):
    def upload(*datas):
        return [SimpleUploadedFile(f"{number}.png", data, "image/png") for number, data in enumerate(datas)]

    too_much = admin_client.post(
        f"{CONSOLE}session/add/", {"agent": "shop", "prompt": "Hi.", "attachments": upload(bytes(MAX_BYTES + 1))}
    )
    assert ("That is too much." in words(too_much), "multipart/form-data" in too_much.text) == (True, True)
    admin_client.post(
        f"{CONSOLE}session/add/", {"agent": "shop", "prompt": "Hi.", "attachments": upload(png(1), png(2))}
    )
    first = Turn.objects.get()
    admin_client.post(
        f"{CONSOLE}session/act/prompt/?id={first.session_id}", {"prompt": "More.", "attachments": upload(png(3))}
    )
    Turn.objects.filter(pk=first.pk).update(state="failed", ended_at=past())
    admin_client.post(button(admin_client.get(f"{CONSOLE}turn/"), "prompt-again", first))

    page = admin_client.get(f"{CONSOLE}session/{first.session_id}/change/")
    pictures = [each["src"] for name, each in tags(page) if name == "img" and "/attachment/" in each["src"]]
    assert [admin_client.get(each).content for each in pictures] == [png(red) for red in (1, 2, 3, 1, 2)]
