"""What counts as a credential, and how it is found in a text."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk_bridge.credentials import credentials_among, likely_keys_in
from sdk_bridge.mcp.values import Address
from sdk_bridge.redaction import REDACTED, SecretIndex, redact_error, redacted, spellings

VALUE = "made-up-Value-77"
GENERATED = "madeUp0123456789abcdefXYZ"


def address(*arguments, url="", **env):
    return Address(command=("server", *arguments), env=tuple(env.items()), cwd="", url=url, headers=())


def without(secrets, text):
    return redacted(text, SecretIndex(spellings(secrets)).spans(text))


@pytest.mark.parametrize(
    ("name", "value", "credential"),
    [
        ("GITHUB_PERSONAL_ACCESS_TOKEN", VALUE, VALUE),
        ("PGPASSWORD", "two words", "two words"),
        ("MYSQL_PWD", VALUE, VALUE),
        ("ODBC", f"Server=db;Uid=app;Pwd={VALUE};", VALUE),
        ("AWS_SECRET_ACCESS_KEY", VALUE, VALUE),
        ("X-Api-Key", VALUE, VALUE),
        ("clientSecret", VALUE, VALUE),
        ("STRIPE_KEY", GENERATED, GENERATED),
        ("Authorization", f"Token {VALUE}", VALUE),
        ("Authorization", "Basic YWRhOm9wZW4tc2VzYW1l", "open-sesame"),
        ("WIBBLE", f"Bearer {VALUE}", VALUE),
        ("Cookie", f"theme=dark; sid={VALUE}", VALUE),
        ("DATABASE_URI", f"postgres://crm:{VALUE}@db/crm", VALUE),
        ("DATABASE_URI", "postgres://crm:p%40ss%2F1@db:5432/crm", "p@ss/1"),
        ("DATABASE_URI", "postgres://crm:p@ss/1@db/crm", "p@ss/1"),
        ("CACHE", f"redis://:{VALUE}@cache", VALUE),
        ("REPOSITORY", f"https://{GENERATED}@git.example/shop", GENERATED),
        ("", "https://crm.example/mcp?region=eu&api_key=a%2Bb-1234", "a+b-1234"),
        ("CONNECTION", f"Server=db;User Id=crm;Password={VALUE};", VALUE),
        ("HEADERS", json.dumps({"Authorization": f"Bearer {VALUE}"}), VALUE),
    ],
)
def test_a_credential_is_known_by_its_place(name, value, credential):
    assert credential in set(credentials_among([(name, value)]))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OAUTH_ISSUER", "https://shop.example"),
        ("KEYSPACE", "customer_orders"),
        ("PARTITION_KEY", "customer_orders_2026"),
        ("JIRA_PROJECT_KEY", "SHOP2026"),
        ("TOKEN_URL", "https://shop.example/oauth/token"),
        ("MAX_TOKENS", "100000000000"),
        ("GIT_AUTHOR_NAME", "Ada Lovelace-Byron"),
        ("SSH_KEY", "/home/deploy/.ssh/id_ed25519"),
        ("PWD", "/srv/shop/releases"),
        ("TIER", "Basic plan"),
        ("BYPASS", "shop.example"),
        ("DATABASE_ID", GENERATED),
        ("CONTACT", "https://shop.example:8443/write?to=ada@shop.example"),
        ("Cookie", "theme=dark"),
    ],
)
def test_a_setting_is_no_credential_whatever_its_name_holds(name, value):
    assert list(credentials_among([(name, value)])) == []


@pytest.mark.parametrize(
    "arguments",
    [
        [f"postgres://crm:{VALUE}@db/crm"],
        ["--api-key", VALUE],
        [f"--access-token={VALUE}"],
        ["-e", f"CRM_TOKEN={VALUE}"],
        ["--header", f"Authorization: Bearer {VALUE}"],
    ],
)
def test_a_credential_is_known_on_a_command_line(arguments):
    assert VALUE in set(address(*arguments).secrets())


@pytest.mark.parametrize(
    "given_to",
    [address(WIBBLE=VALUE), address("--wibble", VALUE), address(url=f"https://crm.example/s/{VALUE}/mcp")],
)
def test_any_value_may_be_a_credential_in_its_own_servers_error(given_to):
    assert (list(given_to.secrets()), redact_error(given_to.possible_secrets(), f"No {VALUE}.")) == (
        [],
        f"No {REDACTED}.",
    )


def test_plain_settings_stay_in_their_own_servers_error():
    settings = {"A": "https://shop.example", "B": "customer_orders", "C": "production", "D": "/srv/data", "E": "5432"}
    settings |= {"TZ": "Europe/Berlin", "AWS_REGION": "eu-central-1", "LANG": "de_DE.UTF-8", "SHOP_NAME": "North Side"}
    error = f"@shop/mcp-server2 failed: {' '.join(settings.values())}"

    assert redact_error(address("-y", "@shop/mcp-server2", **settings).possible_secrets(), error) == error


@pytest.mark.parametrize("text", ["task-1234", "sk-12345", "sk-123"])
def test_a_short_key_is_not_found_inside_another_word(text):
    assert (without(["sk-1234"], text), redact_error(["sk-1234"], text)) == (text, text)


@pytest.mark.parametrize("before", ["", "key=", "Bearer%20", "line\\n", "\x1b[31m", "密钥"])
def test_a_short_key_is_found_as_a_word(before):
    assert without(["sk-1234"], f"{before}sk-1234.") == f"{before}{REDACTED}."


@pytest.mark.parametrize("write", [str, repr, json.dumps, lambda text: quote(text, safe="")])
def test_a_secret_is_found_however_it_is_escaped(write):
    secret = "qé\"x'z\\9/w"

    assert without([secret], write(secret)).strip("'\"") == REDACTED


def test_secrets_that_overlap_leave_no_part():
    assert without([VALUE, f"{VALUE}-more", "Value-77-more-88"], f"<{VALUE}-more-88>") == f"<{REDACTED}>"


def test_an_error_that_is_cut_inside_a_key_keeps_none_of_it():
    assert redact_error([GENERATED], f"Bad key {GENERATED[:-3]}…") == f"Bad key {REDACTED}…"


@given(st.sets(st.text("ab(\n", min_size=5, max_size=14).map("({}".format)), st.text(" .", min_size=1, max_size=9))
def test_the_index_finds_each_of_many_secrets_wherever_it_stands(secrets, filler):
    text = filler.join(sorted(secrets))

    assert {text[start:end] for start, end in SecretIndex(secrets).spans(text)} == secrets


def test_ordinary_words_do_not_look_like_keys():
    assert list(likely_keys_in("Tenant matching query does not exist: 'acme', HTTP 503 from vault.internal")) == []
