import base64
import json
import random

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from benchmarks.redaction import shapes
from gateway.base.redact import redact, redact_text, search, secrets_in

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


TEMPLATES = shapes.templates()
NOT_RECOGNISED = {"headers.sigv4", "json.composer", "json.jwk"}


@pytest.mark.parametrize("before", ["", "line\n", "x=", '"', "\t", "é", "\x1b[0;31m", "https://example.com/hook/"])
def test_a_key_is_masked_in_text_and_in_json(before):
    for secret in SECRETS:
        for text in (redact_text(before + secret), json.loads(redact(json.dumps(before + secret).encode()))):
            assert "[redacted]" in text and "a1b2c3d4" not in text.lower()


def test_each_shape_is_masked_in_each_context():
    """A random value may happen to read as words, so one of two must be masked, and nearly all overall."""
    samples = list(shapes.samples(sorted(TEMPLATES.keys() - NOT_RECOGNISED), seed=7, draws=2))
    leaks = [(sample.shape, sample.context) for sample in samples if sample.leaks_in(redact_text(sample.text))]
    assert len(leaks) == len(set(leaks))
    assert len(leaks) < len(samples) / 400


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("DB_PASS=Tr0ub4dor&3 make", "DB_PASS=[redacted] make"),
        (f'apiKey   := "{TAIL}"', 'apiKey   := "[redacted]"'),
        (f"run --token {TAIL} --fast", "run --token [redacted] --fast"),
        (f"AccountKey={TAIL}==;Suffix=a", "AccountKey=[redacted];Suffix=a"),
        ("?password=hunter22&next=1", "?password=[redacted]&next=1"),
        ("connect(password='p@ss-w0rd!')", "connect(password='[redacted]')"),
        (f"\x1b[1;31mAPI_KEY\x1b[m\x1b[K={TAIL}", "\x1b[1;31mAPI_KEY\x1b[m\x1b[K=[redacted]"),
        (
            f"1→-----BEGIN PRIVATE KEY-----\n2→{TAIL}\n3→Qx8=\n4→-----END PRIVATE KEY-----\n5→{TAIL}",
            f"1→-----BEGIN PRIVATE KEY-----\n2→[redacted]\n3→[redacted]\n4→-----END PRIVATE KEY-----\n5→{TAIL}",
        ),
    ],
)
def test_only_the_secret_is_masked(text, expected):
    assert redact_text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "task-runner-configuration-and-more-words",
        "sk-learn-compatible-estimators-2nd-edition",
        f'"prompt_cache_key": "{TAIL}"',
        f'"next_page_token": "{TAIL}"',
        f'"session_id": "{TAIL}"',
        f'"signature": "{TAIL}"',
        f"PUBLIC_KEY={TAIL}",
        f"commit {TAIL}",
        "token = get_token_from_environment()",
        "token = tokenizer.encode_base64_utf8(x)",
        "secret = config.oauth2_client_secret_v2",
        "connect(user=user, password=password2)",
        "password: Optional[str] = None",
        "DB_PASSWORD=${DB_PASSWORD}",
        "API_KEY=your-api-key-here-1234",
        "PWD=/srv/app2",
        "postgres://app:${PASSWORD}@db/app",
        "http://localhost:8080/@user",
        "mkdir -p build/x86_64 && docker run -p 8080:8080 app",
        'if line.startswith("-----BEGIN PRIVATE KEY-----"):\n    return read_until_the_end(lines)',
        f"-----BEGIN CERTIFICATE-----\n{TAIL}\n-----END CERTIFICATE-----",
    ],
)
def test_ordinary_text_is_left(text):
    assert redact_text(text) == text


@pytest.mark.parametrize("dummy", ["lm-studio", "placeholder", "not-needed", "sk-no-key-required", "ollama"])
def test_a_dummy_key_is_ordinary_text(dummy):
    assert redact_text(f"Set it to {dummy}.", [dummy]) == f"Set it to {dummy}."


@pytest.mark.parametrize("key", ["hunter22", "xkqzvbnwrt", "correct-horse-battery", 'a/b"c\\d+1234'])
def test_a_known_credential_is_masked_whatever_its_shape(key):
    assert redact_text(f"Bad {key}.", [key]) == "Bad [redacted]."
    assert json.loads(redact(json.dumps(f"Bad {key}.").encode(), [key])) == "Bad [redacted]."


def test_a_secret_is_found_wherever_the_text_is_cut_into_pieces():
    for secret in (*SECRETS, "password: hunter22", "curl -u me:hunter22"):
        assert "[redacted]" in redact_text(secret)
        for before in range(search._PIECE - len(secret) - 2, search._PIECE + 2, 3):
            filler = "." * before + "\n"
            assert redact_text(f"{filler}{secret}\n{filler}") == f"{filler}{redact_text(secret)}\n{filler}"


def test_an_image_is_left_and_hides_nothing_after_it():
    image = base64.b64encode(random.Random(1).randbytes(1_200_000)).decode()
    assert redact_text(f"{image} ghp_{TAIL} {image}") == f"{image} [redacted] {image}"


def test_the_signature_of_a_link_is_masked_but_is_no_secret_to_the_guard():
    text = f"https://example.com/a?sig={TAIL} ghp_{TAIL}"
    assert redact_text(text) == "https://example.com/a?sig=[redacted] [redacted]"
    assert secrets_in(text) == [f"ghp_{TAIL}"]


FRAGMENTS = [
    "\\",
    '"',
    "'",
    "\n",
    "é",
    "\x1b",
    ":",
    "=",
    "@",
    ",",
    "key: ",
    "password",
    "password=",
    "://a:",
    "12345678",
]
shaped = st.builds(shapes.filled, st.sampled_from(sorted(TEMPLATES.values())), st.integers(0, 99).map(random.Random))
lines = st.lists(shaped.map(lambda filled: filled[0]) | st.sampled_from(FRAGMENTS), max_size=6)
names = st.sampled_from(["password", "api_key", "secret", "token", "pw", "text"])
scalars = lines.map("".join) | st.integers(0, 10**20) | st.floats(allow_nan=False, allow_infinity=False) | st.none()
documents = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(names, inner) | inner.map(json.dumps))


def outline(document):
    if isinstance(document, dict):
        return {name: outline(value) for name, value in document.items()}
    if isinstance(document, list):
        return [outline(value) for value in document]
    return "number" if isinstance(document, int | float) else type(document)


@seed(1)
@settings(max_examples=60, deadline=None)
@given(documents, st.booleans(), st.sampled_from([(",", ":"), (", ", ": ")]))
def test_json_stays_json(document, only_ascii, separators):
    data = json.dumps(document, ensure_ascii=only_ascii, separators=separators).encode()
    assert outline(json.loads(redact(data, ["u00e9u00e9", "12345678", "n12345678"]))) == outline(document)


@seed(1)
@settings(max_examples=100, deadline=None)
@given(lines, st.sampled_from(sorted(shapes.CONTEXTS)))
def test_masking_twice_changes_nothing(lines, context):
    once = redact_text(shapes.CONTEXTS[context]("\n".join(lines)))
    assert redact_text(once) == once


@pytest.mark.parametrize("number", ["2.9999999999999997e-06", "-1234567890123456E5"])
def test_a_number_under_a_secret_name_is_left(number):
    document = f'{{"cost_per_token":{number}}}'.encode()
    assert redact(document) == document


def test_a_credential_of_digits_is_masked_and_numbers_stay_numbers():
    document = b'{"created":1712345678,"seeds":[12345678,-0.123456789],"text":"it is 12345678, then"}'
    masked = redact(document, ["12345678"])
    assert b"12345678" not in masked and json.loads(masked)["text"] == "it is [redacted], then"
