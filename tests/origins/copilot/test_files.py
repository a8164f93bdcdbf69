import base64

import pytest

from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.agents import Attachment, tool
from sessions_app.declarations.attachments import MAX_BYTES
from sessions_app.engine import files
from sessions_app.engine.prune import prune
from sessions_app.models import Session, StoredAttachment
from tests.support import clis
from tests.support.events import raw_events
from tests.support.files import PDF, png
from tests.support.shop import agent_with, past, unload

REFUSED = "The model gets only its name, since its provider refused it."


@tool(needs_approval=True)
def draw(red: int) -> dict:
    return {"deep": [{"picture": Attachment("drawn.png", png(red))}], "padding": "." * 3000}


def ask(layover, agent, attachments, *steps):
    session = engine.start_session(agent, layover.model.script(*steps), attachments=attachments)
    return layover.resume(session.turns.get())


@pytest.mark.every_wire
def test_pictures_and_pdfs_reach_the_model_after_a_restore(layover, declare, always_restore, configure, wire):
    configure(MAX_RESULT_BYTES=1000)
    always_restore()
    sent = [Attachment("photo.jpg", png(1), "image/jpeg"), Attachment("terms.pdf", PDF)]
    turn = ask(layover, declare(agent_with(draw)), sent, call("draw", red=2), "Seen.")
    engine.approve(turn.calls.get())
    assert layover.resume(turn).output == "Seen."

    layover.run(turn.session, "Still seen.")

    assert [each.files for each in layover.model.requests] == [[png(1), PDF], *[[png(1), PDF, png(2)]] * 2]
    last = str(layover.model.requests[-1].body)
    assert (last.count("image/png;base64") or last.count("'media_type': 'image/png'")) == 2  # by the bytes
    assert {"completions": "'type': 'file'", "responses": "'input_file'", "anthropic": "'document'"}[wire] in last
    assert layover.model.refusals == []
    assert turn.session.journal_size and base64.b64encode(png(1)).decode() not in str(
        [raw_events(turn), *turn.entries.values("data")]
    )


def test_without_the_gateway_the_runtime_gets_the_picture(layover, declare, without_gateway):
    turn = ask(layover, declare(agent_with(draw), "gpt-4.1"), [Attachment("a.png", png(1))], call("draw", red=2))
    unload(layover)
    engine.approve(turn.calls.get())
    layover.work()

    assert layover.model.requests[-1].files == [png(1), png(2)]


@pytest.mark.parametrize("version", clis.OLD, indirect=True)
def test_on_an_old_cli_the_model_is_told_of_a_picture_that_it_cannot_see(layover):
    layover.run(agent_with(), "Where?", attachments=[Attachment("a.png", png(1)), Attachment("b.txt", b"Words.")])

    assert ["If you cannot see it, say so." in (text := layover.model.requests[-1].text), "Words." in text] == [
        True
    ] * 2


def test_text_is_read_or_cut_and_any_other_file_is_named(layover, configure):
    configure(MAX_RESULT_BYTES=2000, GITHUB_TOKEN="ghp_a-secret-of-the-site")
    short, long = "\ufeffCafé ghp_a-secret-of-the-site".encode(), b"start" + b"." * 9000 + b"end"
    sent = [Attachment('a"\n.csv', short), Attachment("b.log", long), Attachment("c.zip", b"PK\x03\x04\xff")]

    turn = layover.run(agent_with(), attachments=sent)

    text = layover.model.requests[-1].messages[-1][1]
    assert "follows.]\nCafé [redacted]\n[End of the file.]" in text and '"a\\"\\n.csv"' in text
    assert ("start" in text, "Cut here" in text, "end\n" in text, len(text) < 2600) == (True,) * 4
    assert '"c.zip", application/zip, 5 bytes, cannot be given to you' in text
    assert [each.data for each in turn.attachments.all()] == [short, long, b"PK\x03\x04\xff"]


@pytest.mark.parametrize("refusal", [Fail(400, "Invalid content type."), Fail(500, "image input is not supported")])
def test_a_model_whose_provider_refuses_files_is_told(layover, refusal):
    sent = [Attachment("a.png", png(1)), Attachment("b.pdf", PDF)]

    turn = layover.run(agent_with(), lambda request: refusal if request.files else request.text, attachments=sent)

    assert "A PDF is left out here" in turn.output and "A picture is left out here" in turn.output
    confirmed = [[png(1), PDF]] if "image" not in refusal.message else []  # since the change was a guess
    assert [each.files for each in layover.model.requests] == [[png(1), PDF], [PDF], [png(1)], [], *confirmed]
    assert {each.left_out for each in turn.attachments.all()} == {REFUSED}


@pytest.mark.parametrize("refusal", [Fail(400, "prompt is too long"), Fail(413)])
def test_a_file_that_is_too_large_for_the_model_is_left_out_alone_and_told(layover, refusal):
    def answer(request):
        return refusal if large in request.files else request.text

    large = PDF + bytes(9000)
    turn = layover.run(agent_with(), answer, attachments=[Attachment("a.png", png(1)), Attachment("b.pdf", large)])
    unload(layover)
    layover.run(turn.session, answer, attachments=[Attachment("c.pdf", PDF)])

    assert 'since it made the request too large for the model: "b.pdf"' in turn.output
    assert [each.files for each in layover.model.requests] == [[png(1), large], [png(1)], [png(1), PDF]]
    assert dict(StoredAttachment.objects.values_list("name", "left_out")) == {
        "a.png": "",
        "b.pdf": REFUSED,
        "c.pdf": "",
    }


def test_a_rate_limit_that_speaks_of_pictures_is_only_an_outage(layover):
    turn = layover.run(agent_with(), Fail(429, "Too much image input."), attachments=[Attachment("a.png", png(1))])

    assert (turn.state, len(layover.model.requests)) == ("running", 1)


def test_a_picture_needs_no_words(layover):
    layover.model.default = "A parcel."
    session = engine.start_session(layover.use(agent_with()), "", attachments=[Attachment("a.png", png(1))])
    layover.work()

    assert [(each.text, len(each.attachments)) for each in session.messages()] == [("", 1), ("A parcel.", 0)]
    assert layover.model.requests[0].files == [png(1)]


def test_only_the_newest_pictures_are_sent_and_the_rest_are_told(layover, monkeypatch):
    monkeypatch.setattr(files, "MOST_SENT", 2)
    session = agent_with()
    for red in range(3):
        session = layover.run(session, attachments=[Attachment("a.png", png(red))]).session

    assert layover.model.requests[-1].files == [png(1), png(2)]
    assert "is no longer sent" in layover.model.requests[-1].messages[1][1]


def test_a_mark_that_is_copied_into_another_session_fetches_nothing(layover):
    layover.run(agent_with(), attachments=[Attachment("a.png", png(1))])

    layover.run(agent_with(), prompt=layover.model.requests[-1].messages[-1][1])

    assert layover.model.requests[-1].files == []


def test_a_picture_that_the_model_has_yet_to_see_outlives_a_summary(layover, declare):
    layover.model.default = "A summary."
    agent = declare(agent_with(), max_prompt_tokens=8000)
    turn = ask(layover, agent, [], "word " * 4500)

    layover.run(turn.session, "Seen.", attachments=[Attachment("a.png", png(1))])

    assert len(raw_events(turn.session, "session.compaction_complete")) == 1
    assert layover.model.requests[-1].files == [png(1)]


def test_a_result_past_the_limit_fails_and_says_that_the_tool_ran(layover):
    @tool
    def dump() -> list:
        return [Attachment("a.bin", bytes(MAX_BYTES)), Attachment("b.bin", b"\0")]

    layover.run(agent_with(dump), call("dump"))

    assert (
        "The tool ran, but its result cannot be kept. The attachments have 10,485,761"
        in layover.model.requests[-1].text
    )
    assert not StoredAttachment.objects.exists()


@pytest.mark.no_runtime
@pytest.mark.parametrize(
    ("sent", "said"),
    [
        ([Attachment("a", b"")] * 11, "The limit is 10"),
        ([Attachment("a", bytes(MAX_BYTES + 1))], "The limit is 10,485,760"),
        (Attachment("a", b""), "must be a list"),
        (["a.png"], "must be a list of Attachment"),
    ],
)
def test_a_prompt_with_wrong_attachments_starts_nothing(layover, sent, said):
    with pytest.raises(engine.InvalidInput, match=said):
        engine.start_session(layover.use(agent_with()), "Hi.", attachments=sent)
    assert not Session.objects.exists()


@pytest.mark.parametrize("arguments", [("", b""), ("a", "text"), ("a", b"", "png"), ("a", b"", "a/b\r\nX: y")])
def test_an_attachment_that_cannot_be_one_raises(arguments):
    with pytest.raises((TypeError, ValueError), match="An attachment's"):
        Attachment(*arguments)


def test_files_are_pruned_with_their_session(layover):
    turn = layover.run(agent_with(draw), call("draw", red=2), attachments=[Attachment("a.png", png(1))])
    engine.approve(turn.calls.get())
    layover.work()
    assert [[file.name for file in each.attachments] for each in turn.session.messages()] == [
        ["a.png"],
        ["drawn.png"],
        [],
    ]

    assert list(prune(past().replace(year=3000), 10)) == [1]
    assert not StoredAttachment.objects.exists()
