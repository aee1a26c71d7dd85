import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.base.redact import redact, redact_text

TAIL = "a1B2c3D4" * 5
SECRETS = [
    *(
        prefix + TAIL
        for prefix in ("sk-", "sk-proj-", "ghp_", "AIza", "xoxb-", "hf_", "sk_live_", "Authorization: Bearer ")
    ),
    "AKIA" + "A1B2C3D4" * 2,
    f"eyJ{TAIL}.eyJ{TAIL}.{TAIL}",
    f"AWS_SECRET_ACCESS_KEY={TAIL}",
    f'{{"api_key": "{TAIL}"}}',
    f"postgres://app:{TAIL}@db/x",
    f"-----BEGIN RSA PRIVATE KEY-----\n{TAIL}\n{TAIL}==\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize("before", ["", "line\n", "x=", '"'])
def test_a_key_is_masked_in_text_and_in_json(secret, before):
    for text in (redact_text(before + secret), json.loads(redact(json.dumps(before + secret).encode()))):
        assert "[redacted]" in text and "a1b2c3d4" not in text.lower()


@pytest.mark.parametrize(
    "text",
    [
        "task-runner-configuration-and-more-words",
        f'"prompt_cache_key": "{TAIL}"',
        "token = get_token_from_environment()",
        "http://localhost:8080/@user",
        f"commit {TAIL}",
    ],
)
def test_ordinary_text_is_left(text):
    assert redact_text(text) == text


@given(
    st.lists(st.sampled_from([*SECRETS, "\\", '"', "\n", "é", "key: ", "-----BEGIN PRIVATE KEY-----", "://a:", "@"]))
)
def test_json_stays_json(pieces):
    assert json.loads(redact(json.dumps({"a": "".join(pieces), "b": 1}).encode(), ["u00e9u00e9"]))["b"] == 1


@pytest.mark.parametrize("number", ["2.9999999999999997e-06", "-1234567890123456E5"])
def test_a_number_under_a_secret_name_is_left(number):
    document = f'{{"cost_per_token":{number}}}'.encode()
    assert redact(document) == document


def test_a_credential_of_digits_is_masked_and_numbers_stay_numbers():
    document = b'{"created":1712345678,"seeds":[12345678,-0.123456789],"text":"it is 12345678, then"}'
    masked = redact(document, ["12345678"])
    assert b"12345678" not in masked and json.loads(masked)["text"] == "it is [redacted], then"
