"""A refused request gets the least change that helps, and keeps only that."""

import base64
import json
from dataclasses import replace

import pytest

from sdk_bridge.providers.errors import BadRequest, Filtered
from sdk_bridge.providers.history import CallResult, Prompt, Reply, Results
from sdk_bridge.providers.mends import WITHHELD
from sdk_bridge.testing import Fail, Think, call, in_order
from sdk_bridge.testing.strict import BOUND
from tests.support.steps import MODELS, Steps, document, picture, spec

VAGUE = "Bad request"


def sent(request, *files):
    """The names of those among these files that the request has."""
    return [file.name for file in files if base64.b64decode(file.base64) in request.files]


def refusing(model, *bad, words=VAGUE):
    model.default = lambda request: Fail(400, words) if sent(request, *bad) else Think("Hm.", "Seen.")


def signatures(request):
    return [bool(message.signature) for message in request.parsed if message.role == "assistant"]


@pytest.mark.parametrize("wire", MODELS)
@pytest.mark.parametrize("words", [VAGUE, "image exceeds 5 MB maximum"])
def test_only_the_file_that_is_refused_is_left_out(model, wire, words):
    files = terms, small, bad, later = document("terms"), picture("small", 9), picture("bad"), picture("later")
    refusing(model, bad, words=words)
    steps = Steps(model, wire)

    steps.say("Look.", terms, small, bad)
    model.requests.clear()
    steps.say("And this.", later)

    assert [sent(request, *files) for request in model.requests] == [["terms", "small", "later"]]
    assert (
        model.requests[0].text.count('A picture is left out here, since the model\'s provider refused it: "bad"') == 1
    )
    assert [change.text for change in steps.changes] == [
        f'The model does not get the picture "bad". The provider had answered HTTP 400: {words}.'
    ]
    assert len(steps.usage) == 2  # no reply was paid for and thrown away


def test_two_bad_files_among_good_ones_are_found_though_the_provider_names_neither(model):
    files = [picture(name, size) for name, size in zip("abcd", (4, 3, 2, 1), strict=True)]
    refusing(model, files[1], files[3])

    (steps := Steps(model)).say("Look.", *files)
    steps.say()

    assert sent(model.requests[-1], *files) == ["a", "c"]


def test_files_that_the_provider_names_by_their_place_are_left_out_at_once(model):
    def answer(request):
        blocks = request.body["messages"][0]["content"]
        places = [at for at, block in enumerate(blocks) if block.get("source", {}).get("data") in bad]
        return Fail(400, f"messages.0.content.{places[0]}.image.source: cannot be read") if places else "Seen."

    files = [picture(f"p{number}") for number in range(10)]
    bad, model.default = [file.base64 for file in files[2::3]], answer

    Steps(model, "anthropic").say("Look.", *files)

    assert (sent(model.requests[-1], *files), len(model.requests)) == (["p0", "p1", "p3", "p4", "p6", "p7", "p9"], 4)


def test_a_model_that_takes_no_pictures_still_gets_its_pdfs(model):
    pictures = [picture(f"p{number}") for number in range(9)]
    refusing(model, *pictures, words="image input is not supported")

    Steps(model).say("Look.", document("terms"), *pictures)

    assert sent(model.requests[-1], document("terms"), *pictures) == ["terms"]


def test_of_too_many_pictures_the_oldest_are_left_out(model):
    model.default = lambda request: Fail(400, "Too many images provided") if len(request.files) > 2 else "Seen."
    files, steps = [picture(name) for name in "abcd"], Steps(model)

    steps.say("Look.", *files[:2])
    steps.say("And these.", *files[2:])

    assert sent(model.requests[-1], *files) == ["c", "d"]


@pytest.mark.parametrize("has_large_file", [False, True])
def test_a_file_stays_when_it_was_the_text_that_made_a_request_too_long(model, has_large_file):
    def answer(request):
        return Fail(400, "prompt is too long") if len(request.text) > 20_000 or sent(request, large) else "Seen."

    steps, small, large, model.default = Steps(model), picture("small"), picture("large", 9), answer
    steps.request.history.extend([Prompt("word " * 5000), Reply("Long.")])

    compaction = steps.say("Look.", small, *[large] * has_large_file)
    steps.change(history=[Prompt(compaction.summary)])
    steps.add(*compaction.kept)

    assert (sent(model.requests[-1], small, large), len(steps.changes)) == (["small"], has_large_file)


def test_a_refusal_that_nothing_mends_changes_nothing_and_is_told_as_it_first_came(model):
    files, model.default = [picture(f"p{number}") for number in range(10)], Fail(400, "top_k is not known")
    steps = Steps(model)

    with pytest.raises(BadRequest, match="top_k is not known"):
        steps.say("Look.", *files)
    assert len(model.requests) <= 41
    model.default = "Seen."
    steps.say()

    assert (len(model.requests[-1].files), steps.changes) == (10, [])


@pytest.mark.parametrize("wire", MODELS)
@pytest.mark.parametrize("refusals", [1, 2, 3, 6])
def test_a_refusal_that_passes_by_itself_changes_nothing(model, wire, refusals):
    model.default = in_order(*[Fail(400, "Provider returned error")] * refusals, "Some pages.", "All pages.")
    steps = Steps(model, wire, schema={"type": "object", "properties": {"total": {"type": "string"}}})

    reply = steps.say("Look.", *map(picture, "abc"))

    assert (reply.text, model.requests[-1].body, steps.changes) == ("All pages.", model.requests[0].body, [])


def test_a_mend_that_brings_a_refusal_of_its_own_is_not_kept(model):
    """Without its signatures, Gemini refuses a history. That must not pass for a step towards the cure."""
    steps, bad = Steps(model, model="gemini-3.8-flash", tools=[spec("look")]), picture("bad")
    model.default = call("look")
    reply, model.default = steps.say(), "Seen."
    steps.give(reply)
    refusing(model, bad, words="The thinking model cannot use this")

    steps.say("Look.", bad)

    assert (signatures(model.requests[-1]), len(steps.changes)) == ([True, True], 1)


@pytest.fixture
def thinker(model):
    """A Claude that binds its thinking, with two replies behind it and a call that waits."""
    steps, model.default = Steps(model, "anthropic", tools=[spec("pay")]), Think("Hm.", "Yes.")
    steps.say("One.")
    steps.say("Two.", picture("old"))
    model.default = Think("Hm.", call("pay"))
    steps.waiting, model.default = steps.say("Three."), Think("Hm.", "Paid.")
    return steps


@pytest.mark.parametrize("edit", [{"instructions": "Be brief."}, {"tools": (spec("pay"), spec("new"))}], ids=str)
def test_thinking_that_is_bound_to_what_has_changed_is_left_out_and_later_thinking_is_kept(model, thinker, edit):
    thinker.change(**edit)

    assert thinker.give(thinker.waiting).text == "Paid."
    thinker.say()
    thinker.say()

    assert (signatures(model.requests[-1]), len(model.refusals)) == ([False, False, False, True, True], 1)
    assert ["its reasoning for 3 earlier replies" in change.text for change in thinker.changes] == [True]


def test_thinking_from_before_a_change_is_kept(model, thinker):
    thinker.request.history[2] = replace(thinker.request.history[2], files=())

    thinker.give(thinker.waiting)

    assert signatures(model.requests[-1]) == [True, False, False]


def test_a_picture_that_must_go_takes_the_thinking_after_it_along(model, thinker):
    refusing(model, picture("old"), words="image dimensions exceed the maximum for many-image requests")

    thinker.give(thinker.waiting)

    assert (signatures(model.requests[-1]), model.requests[-1].files) == ([True, False, False], [])
    assert len(thinker.changes) == 2


def test_a_step_that_may_not_lose_its_thinking_is_retold_and_the_model_thinks_on(model, thinker):
    def answer(request):
        blocks = request.body["messages"][-2]["content"]
        is_bare = blocks[0]["type"] == "tool_use" and "thinking" in request.body
        return Fail(400, "A final `assistant` message must start with a thinking block.") if is_bare else "Paid."

    thinker.change(instructions="Be brief.")
    model.default = answer

    assert thinker.give(thinker.waiting, "Sent 7 EUR.").text == "Paid."
    assert ("thinking" in model.requests[-1].body, "Sent 7 EUR." in model.requests[-1].text) == (True, True)


def test_bound_thinking_is_found_behind_a_proxy_that_hides_the_cause(model, thinker):
    thinker.change(instructions="Be brief.")
    model.strict = False
    model.default = lambda request: Fail(400, VAGUE) if BOUND in str(model.strictness.objections(request)) else "Paid."

    assert thinker.give(thinker.waiting).text == "Paid."
    assert (len(model.requests[-1].files), len(thinker.changes)) == (1, 1)


def test_reasoning_that_another_account_encrypted_is_left_out(model):
    steps, model.default = Steps(model, "responses"), Think("Hm.", "Yes.")
    steps.say()
    refusal = Fail(400, "The encrypted content could not be verified.", "invalid_encrypted_content")
    model.default = lambda request: refusal if any(signatures(request)) else "Still here."

    assert (steps.say().text, "include" in model.requests[-1].body) == ("Still here.", True)


@pytest.mark.parametrize(
    ("wire", "field"), [("completions", "stream_options"), ("responses", "include"), ("anthropic", "output_config")]
)
def test_a_default_field_that_is_refused_is_left_out_but_not_one_that_the_user_set(model, wire, field):
    model.default = lambda request: Fail(400, f"Unknown parameter: '{field}'") if field in request.body else "Yes."

    assert Steps(model, wire).say().text == "Yes."
    assert model.requests[0].body.keys() - model.requests[1].body.keys() == {field}
    with pytest.raises(BadRequest, match=field):
        Steps(model, wire, body={field: {}}).say()


def test_cache_marks_that_a_server_refuses_are_left_out(model):
    model.default = lambda request: Fail(400, VAGUE) if "cache_control" in json.dumps(request.body) else "Yes."

    assert (steps := Steps(model, model="claude-sonnet-5-5")).say().text == "Yes."
    assert (steps.say().text, len(model.requests)) == ("Yes.", 4)


def test_a_result_that_the_content_filter_refuses_fails_its_turn_and_no_later_one(model):
    steps, model.default = Steps(model, tools=[spec("look")]), [call("look"), call("look")]
    first, second = steps.say().calls
    model.default = lambda request: Fail(400, "Filtered", "content_filter") if "vile" in request.text else "Yes."

    with pytest.raises(Filtered):
        steps.add(Results((CallResult(first.id, "A vile page."), CallResult(second.id, "A good page."))))

    assert (steps.say("Never mind.").text, model.requests[-1].results) == ("Yes.", [WITHHELD, "A good page."])
    with pytest.raises(Filtered):
        steps.say("Something vile.")
