"""A callee's parts stay apart, and only an artifact's chunks are joined."""

import pytest
from a2a import types as pb

from sdk_bridge import jsontext
from sdk_bridge.a2a import results, wire
from sdk_bridge.a2a.chunks import ChunkJoiner
from sdk_bridge.remote import RemoteFile
from tests.support.a2a_forms import status, task, update

pytestmark = [pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]

INVOICE, LINES = [{"text": "Invoice 12"}, {"text": "50 EUR is due."}], "Invoice 12\n50 EUR is due."
MESSAGE = {"messageId": "m", "role": "ROLE_AGENT", "parts": INVOICE}


def chunk(*texts, append=False):
    artifact = {"artifactId": "a", "parts": [{"text": text} for text in texts]}
    return {"artifactUpdate": {"taskId": "far", "contextId": "c", "artifact": artifact, "append": append}}


@pytest.fixture
def push(client):
    return lambda remote, body: client.post(
        f"{remote.callback_url}/a2a", jsontext.dumps(body), content_type="application/json"
    ).json()["verdict"]


@pytest.mark.parametrize(
    "answer",
    [
        {"message": MESSAGE},
        {"task": task("COMPLETED", status=status("COMPLETED", "-", parts=INVOICE))},
        {"task": task("COMPLETED", history=[MESSAGE])},
    ],
)
def test_a_messages_parts_are_lines(far, step, answer):
    far.card["capabilities"]["streaming"], far.results["SendMessage"] = True, answer

    assert step().result.output == LINES


def test_two_files_of_one_name_in_a_message_stay_two(far, step):
    files = [{"raw": raw, "filename": "scan.txt"} for raw in ("YQ", "Yg")]
    far.results["SendMessage"] = {"message": MESSAGE | {"parts": files}}

    assert [each.data for each in step().attachments.all()] == [b"a", b"b"]


@pytest.mark.parametrize(
    ("streams", "parts", "expected"),
    [
        (False, INVOICE, LINES),
        (True, [{"text": "12", "mediaType": "text/plain"}, {"text": "50"}, {"text": ""}], "1250"),
        (True, [{"text": "12", "filename": "a"}, {"text": "50", "filename": "b"}], "12\n50"),
    ],
)
@pytest.mark.parametrize("is_pushed", [False, True])
def test_with_no_updates_the_card_says_whether_parts_may_be_chunks(
    far, step, push, streams, parts, expected, is_pushed
):
    far.card["capabilities"]["streaming"], far.results["GetTask"] = streams, task("COMPLETED", *parts)
    remote = step()
    if is_pushed:
        push(remote, {"task": far.results["GetTask"]})

    assert step().result.output == expected


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("can_be_polled", [False, True])
def test_pushed_updates_say_which_parts_are_chunks(far, step, push, streams, can_be_polled):
    far.card["capabilities"]["streaming"] = streams
    whole = task("COMPLETED", *({"text": text} for text in ("Invoice 12", "5", "0 EUR is due.")))
    far.results["GetTask"] = whole if can_be_polled else lambda params: {"error": {"code": -32001, "message": "Gone."}}
    remote = step()
    for body in (chunk("Invoice 12", "5"), chunk("0 EUR is due.", append=True), update("COMPLETED")):
        push(remote, body)

    output = [step() for _ in range(4)][-1].result.output

    assert (output if can_be_polled else output["result"]) == LINES


def test_every_kind_of_part_in_the_sdk_is_read():
    samples = {"text": "a", "raw": "YQ", "url": "u", "data": [1]}
    message = wire.read(pb.Message, {"parts": [{kind: each} for kind, each in samples.items()]})

    read = results.status_of_message(message).outcome.output

    assert {field.name for field in pb.Part.DESCRIPTOR.oneofs_by_name["content"].fields} == samples.keys()
    assert [type(each) for each in read] == [str, RemoteFile, RemoteFile, list]


def test_every_state_in_the_sdk_is_classified():
    def meaning(state):
        found = results.status_of_task(pb.Task(status=pb.TaskStatus(state=state)), ChunkJoiner(streams=False))
        if found.outcome:
            return "succeeds" if found.outcome.ok else "fails"
        return "asks" if found.question else "is stuck" if found.obstacle else "goes on"

    assert {name.removeprefix("TASK_STATE_"): meaning(state) for name, state in pb.TaskState.items()} == {
        **dict.fromkeys(["UNSPECIFIED", "SUBMITTED", "WORKING"], "goes on"),
        **dict.fromkeys(["FAILED", "CANCELED", "REJECTED"], "fails"),
        "COMPLETED": "succeeds",
        "INPUT_REQUIRED": "asks",
        "AUTH_REQUIRED": "is stuck",
    }
