import json
import uuid
from datetime import UTC, datetime

import pytest

from sdk_bridge.copilot.errors import RpcError
from sdk_bridge.copilot.watch.ending import Ending
from sdk_bridge.copilot.watch.events import WatchedEvent
from sdk_bridge.error_codes import fingerprint
from sdk_bridge.providers.errors import http_error, stream_error

NO_CREDIT = "Your credit balance is too low to access the Anthropic API."


def code(status, message, /, host="llm.example", **fields):
    error = http_error(status, {}, json.dumps({"error": {"message": message, **fields}}))
    error.host = host
    return error.error_code


def test_a_providers_own_code_counts_and_its_words_then_do_not():
    fields = {"type": "invalid_request_error", "code": "invalid_api_key"}

    assert code(401, "Wrong key.", **fields) == code(401, "No.", **fields) == "provider:llm.example:401:invalid_api_key"


def test_an_outage_goes_by_its_status_and_type():
    assert code(529, "Overloaded", type="overloaded_error") == "provider:llm.example:529:overloaded_error"
    assert code(502, "<html>nginx</html>") == code(502, "Bad gateway") == "provider:llm.example:502:outage"
    assert stream_error({"type": "overloaded_error", "message": "Busy."}).error_code == "provider:500:overloaded_error"


def test_a_lack_of_credit_is_one_cause_however_it_is_said():
    codes = {code(400, NO_CREDIT), code(402, "Pay up."), code(429, "Over.", code="insufficient_quota")}

    assert codes == {"provider:llm.example:no_quota"}


def test_different_causes_have_different_codes():
    general = {"type": "invalid_request_error"}
    codes = [
        code(401, "No."),
        code(403, "No."),
        code(401, "No.", host="other.example"),
        code(400, NO_CREDIT, **general),
        code(400, "messages.3.content.0: the image is too large", **general),
        code(400, "tools.2.name: String should match pattern", **general),
        code(400, "The model does not exist.", **general, code="invalid_request_error"),
        code(400, "This role is unknown.", **general, code="invalid_request_error"),
        code(400, "API key not valid.", status="INVALID_ARGUMENT", code=400),
        code(400, "Unknown field.", status="INVALID_ARGUMENT", code=400),
        code(429, "Slow down."),
        code(503, "Slow down."),
        RpcError("session.create", 1, "No such model.").error_code,
        RpcError("session.create", 1, "No such tool.").error_code,
    ]

    assert len(set(codes)) == len(codes)


@pytest.mark.parametrize("odd", [{"a": 1}, ["x"], "two words", "x" * 65, "\0", None, 7])
def test_a_code_that_is_no_name_is_not_used(odd):
    assert code(400, "No.", code=odd, type=odd) == code(400, "No.")


def test_a_watched_sessions_error_has_a_code_until_the_turn_goes_on():
    def after(ending, kind, **data):
        return ending.after(WatchedEvent("id", kind, data, datetime.now(UTC), "", "", is_durable=True))

    first, second, other = (
        after(Ending(), "session.error", errorType="query", statusCode=status, message=f"No ({uuid.uuid4()}).")
        for status in (400, 400, 404)
    )

    assert first.error_code == second.error_code != other.error_code
    assert after(first, "assistant.turn_start").error_code == ""


def test_a_fingerprint_leaves_out_ids_numbers_and_paths():
    parts = [uuid.uuid4(), "req_AbCdEf", "8f3a9c-FRA", "QwErTyUiOpAsDfGhJkLzXc", 17, "/tmp/a/b.txt", "1.5s"]

    assert len({fingerprint(f"It failed ({part}). See {part}.") for part in parts}) == 1
    assert fingerprint("Same start. " * 50 + "One end.") != fingerprint("Same start. " * 50 + "Another end.")
