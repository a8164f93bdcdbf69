"""What ordinary senders post to `/result` and `/failure`."""

import gzip
import json
import zlib
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rest_framework.request import Request

from sessions_app.api.webhooks import webhook_value
from sessions_app.models import TerminalEvent
from tests.support.deployment import envelope
from tests.support.rows import parked_call

pytestmark = pytest.mark.no_runtime

MIB = 2**20
JSON, TEXT, FORM = "application/json", "text/plain", "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data; boundary=b"
NOT_TEXT = "[A file of 6 bytes is left out here, since it is no spreadsheet or text.]"
LOOKALIKES = ["1.10", "1234e56", "[INFO] Build ok", "[2026-01-02] ok", "passed=412 failed=0", "C=93% on C++ & Go"]
LOOKALIKES += ["https://ci.example/b?id=4&x=1", "dGVzdA==", "A=1\nB=2+3\n", 'payload={"v":"1+2"}']
LOOKALIKES += ["ab+cd+e=", "YWJjZGU=", "a+b=c"]


def send(client, job, body, content_type, encoding="", route="/result"):
    extra = {"CONTENT_TYPE": content_type, "HTTP_CONTENT_ENCODING": encoding}
    return client.generic("POST", job.callback_url + route, body if isinstance(body, bytes) else body.encode(), **extra)


def parts(**fields):
    head = b'--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'
    return b"".join(head % (name.encode(), value) for name, value in fields.items()) + b"--b--\r\n"


@pytest.mark.parametrize(
    ("body", "content_type", "output"),
    [
        ("", "", None),
        ("", JSON, None),
        ("", MULTIPART, None),
        ("\r\n", TEXT, None),
        ("412 passed.\r\nNone failed.", TEXT, "412 passed.\nNone failed."),
        ("\ufeffgrün", "Text/Plain; charset=UTF-8", "grün"),
        ("grün".encode("latin-1"), "text/plain; charset=iso-8859-1", "grün"),
        ('{"a": "grün"}'.encode("utf-16"), JSON, {"a": "grün"}),
        ("one\rtwo", TEXT, "one\ntwo"),
        ("[NaN, -Infinity]", JSON, ["NaN", "-Infinity"]),
        ("1.10", TEXT, "1.10"),
        ("[ERROR] disk full", TEXT, "[ERROR] disk full"),
        ("a=1&b=2", TEXT, "a=1&b=2"),
        ('{"a": 1}', TEXT, {"a": 1}),
        ("<build ok='1'/>", "application/xml", "<build ok='1'/>"),
        ('{"a": 1}', "application/cloudevents+json", {"a": 1}),
        ('{"a": "b=c&d+e%20"}', FORM, {"a": "b=c&d+e%20"}),
        ("412", FORM, 412),
        ("[1]", FORM, [1]),
        *((text, FORM, text) for text in LOOKALIKES),
        (parts(logo=b"\x89PNG\0\0", log="é".encode("utf-16")), MULTIPART, {"logo": NOT_TEXT, "log": "é"}),
        (parts(a=b"\xe9").replace(b'"a"', b'"a"\r\nContent-Type: text/plain; charset=latin-1'), MULTIPART, {"a": "é"}),
        ("All done + more", FORM, "All done + more"),
        ("state=gr%C3%BCn&tag=a+b&tag=c&note=\n", FORM, {"state": "grün", "tag": ["a b", "c"], "note": ""}),
        ("state=gr%FCn", f"{FORM}; charset=windows-1252", {"state": "grün"}),
        (urlencode({"payload": json.dumps({"action": "a+b & c"})}), FORM, {"action": "a+b & c"}),
        ("payload=none", FORM, {"payload": "none"}),
        ("payload=%7B%7D&token=t", FORM, {"payload": "{}", "token": "t"}),
        (parts(state="grün".encode(), log=b"one\r\ntwo"), MULTIPART, {"state": "grün", "log": "one\ntwo"}),
        (parts(größe=b"1"), MULTIPART, {"größe": "1"}),
        (parts(payload=b'{"a": 1}'), MULTIPART, {"a": 1}),
    ],
)
def test_a_body_is_read_by_its_content_type(rf, body, content_type, output):
    body = body if isinstance(body, bytes) else body.encode()

    assert webhook_value(Request(rf.generic("POST", "/", body, CONTENT_TYPE=content_type)), body) == output


@pytest.mark.parametrize(
    ("body", "content_type", "output"),
    [
        ("", JSON, None),
        ("[NaN, 1]", JSON, ["NaN", 1]),
        ("grün".encode("latin-1"), "text/plain; charset=iso-8859-1", "grün"),
        ("a=1&b=2", FORM, {"a": "1", "b": "2"}),
        (parts(logo=b"\x89PNG\0\0", a=b"1"), MULTIPART, {"logo": NOT_TEXT, "a": "1"}),
    ],
)
@pytest.mark.parametrize(("route", "ok"), [("/result", True), ("/failure", False)])
def test_each_route_stores_the_value_once(client, job, body, content_type, output, route, ok):
    verdicts = [send(client, job, body, content_type, route=route).json() for _ in range(2)]

    assert [each.get("verdict") for each in verdicts] == ["accepted", "duplicate"]
    assert list(TerminalEvent.objects.values_list("ok", "output")) == [(ok, output)]


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("X-GZIP", gzip.compress), ("deflate", zlib.compress), ("identity", bytes)],
)
@pytest.mark.parametrize("route", ["", "/result"])
def test_a_compressed_body_is_inflated(client, job, encoding, compress, route):
    body = "grün" if route else envelope(job.id, output="grün")

    send(client, job, compress(json.dumps(body).encode()), JSON, encoding, route)

    assert (TerminalEvent.objects.get().output, json.loads(job.deliveries.get().body)) == ("grün", body)


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
@pytest.mark.parametrize(("size", "status"), [(4 * MIB, 202), (4 * MIB + 1, 413)])
def test_the_limit_counts_the_inflated_bytes(client, job, encoding, compress, size, status):
    assert send(client, job, compress(b"1".ljust(size)), JSON, encoding).status_code == status


@pytest.mark.parametrize(("encoding", "window"), [("gzip", 31), ("deflate", 15)])
def test_inflating_stops_at_the_limit(client, job, encoding, window):
    """The stream is broken a little past the limit, which only a reader that went on would find."""
    deflater = zlib.compressobj(wbits=window)
    body = deflater.compress(bytes(5 * MIB)) + deflater.flush(zlib.Z_FULL_FLUSH) + b"\xff" * 20

    assert send(client, job, body, JSON, encoding).status_code == 413


@pytest.mark.parametrize(
    ("body", "content_type", "encoding", "status", "words"),
    [
        ('{"a": ', FORM, "", 400, "line 1 column 7"),
        ("payload=%7B%22a", FORM, "", 400, "line 1 column 2"),
        ("a=%FC", FORM, "", 400, "Name its charset"),
        pytest.param("a=1&" * 1001, FORM, "", 400, "limit of 1,000 fields", id="fields"),
        pytest.param(parts(**{f"f{n}": b"" for n in range(1001)}), MULTIPART, "", 400, "limit of 1,000", id="parts"),
        (parts(a=b"1")[:-8], MULTIPART, "", 400, "boundary"),
        (json.dumps(envelope("c", kind="session.failed")), JSON, "", 400, "Post it to the URL itself"),
        (b"gr\xfcn", TEXT, "", 400, "Byte 3 is wrong"),
        (gzip.compress(b"{}", mtime=0)[:-5], JSON, "gzip", 400, "not valid gzip"),
        (zlib.compress(b"[1, 2, 3]")[:-5], JSON, "deflate", 400, "ends early"),
        ("{}", JSON, "gzip", 400, "Not a gzipped file"),
        ("{}", JSON, "br", 415, "Send gzip, deflate"),
    ],
)
def test_a_broken_body_settles_nothing_and_is_explained(client, job, body, content_type, encoding, status, words):
    response = send(client, job, body, content_type, encoding)

    assert (response.status_code, job.deliveries.get().verdict) == (status, "rejected")
    assert words in " ".join(map(str, response.json().values()))


def test_without_a_body_the_query_is_the_result(client, job):
    send(client, job, "", "", route="/result?status=failed&note=no+disk")

    assert TerminalEvent.objects.get().output == {"status": "failed", "note": "no disk"}


@pytest.mark.parametrize("event", [{}, {"status": "working", "kind": None}])
def test_an_envelope_of_no_failure_is_not_taken_for_one(client, job, event):
    response = send(client, job, json.dumps(envelope(job.id, **event)), JSON, route="/failure")

    assert (response.status_code, "for a failure" in response.text, TerminalEvent.objects.count()) == (400, True, 0)


def test_no_body_of_any_type_gives_a_500(client, layover):
    pieces = [
        b"--b\r\n",
        b"--b--",
        b"\r\n",
        b"Content-Type: multipart/mixed; boundary=b",
        b"a=",
        b"%",
        b"&",
        b"{",
        b"\xff",
    ]
    pieces += [b"Content-Disposition: form-data; name=", b"name*=x''%FF", b"Content-Transfer-Encoding: base64", b"\0"]

    @given(
        st.lists(st.sampled_from(pieces)).map(b"".join) | st.binary(),
        st.sampled_from([JSON, TEXT, FORM, MULTIPART, "multipart/form-data; boundary=", ""]),
        st.sampled_from(["", "", "", "gzip", "deflate"]),
    )
    def check(body, content_type, encoding):
        assert send(client, job := parked_call(), body, content_type, encoding).status_code in (202, 400)
        assert job.deliveries.count() == 1

    check()
