"""Who gets a request signed for Bedrock, and what is signed. All keys are dummies."""

import json
import logging
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
from aiohttp import web
from botocore import auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from yarl import URL

from gateway.config import upstreams
from gateway.proxy.aws.signer import DUMMY_KEY_ID, RUN_HEADER
from gateway.wire import aws_frames
from tests import aws_mock
from tests.aws_mock import KEY_ID, SECRET, TOKEN
from tests.support import ask, on_disk

PATH = "/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0/invoke"
BODY = json.dumps(ask(max_tokens=20000, anthropic_version="bedrock-2023-05-31")).encode()


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for name, value in aws_mock.variables().items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def no_keys(monkeypatch):
    for name in aws_mock.variables():
        monkeypatch.delenv(name)


def signed(url, key_id=KEY_ID, secret=None, service="bedrock", body=BODY):
    request = AWSRequest("POST", url, {"content-type": "application/json"}, body)
    auth.SigV4Auth(Credentials(key_id, secret or SECRET + key_id, TOKEN + key_id), service, "eu-west-1").add_auth(
        request
    )
    return dict(request.headers)


async def call(running, path=PATH, headers=None, **how):
    return await running.send(path, BODY, signed(running.url + path, **how) | (headers or {}))


def signer(seen):
    return aws_mock.verified(seen.method, seen.path, seen.headers, seen.body)


@pytest.mark.parametrize(("name", "prefix"), [("", ""), ("bedrock=", ""), ("bedrock=", "/s/a%20b/to/bedrock")])
async def test_the_edited_request_is_signed_for_the_upstream(gateway, upstream, name, prefix):
    running = await gateway(name + upstream.url, addons=["cap-output"])
    assert (await call(running, prefix + PATH + "?b=1&a=x%2Fy")).status == 200
    assert signer(upstream.seen[0]) == (KEY_ID, "eu-west-1", "bedrock")
    assert upstream.seen[0].json["max_tokens"] == 8192


async def test_a_caller_that_does_not_show_the_keys_is_refused(gateway, upstream, monkeypatch):
    running = await gateway(upstream.url)
    answers = {
        "other AWS credentials": [
            await call(running, key_id="OTHER"),
            await call(running, key_id=DUMMY_KEY_ID),
            await call(running, key_id="OTHER", headers={RUN_HEADER: "wrong"}),
        ],
        "does not match": [
            await call(running, secret="wrong"),
            await call(running, body=b"{}"),
            await running.send(PATH, BODY, signed(upstream.url + PATH)),
            await running.send(PATH, BODY, signed(running.url + "/model/other/invoke")),
        ],
    }
    monkeypatch.setattr(auth, "get_current_datetime", lambda: datetime.now(UTC) - timedelta(minutes=6))
    answers["X-Amz-Date"] = [await call(running), await call(running, headers={"X-Amz-Date": "soon"})]
    for cause, refusals in answers.items():
        for refusal in refusals:
            assert (refusal.status, refusal.headers["x-amzn-errortype"]) == (403, "AccessDeniedException")
            assert cause in refusal.json["message"]
    assert upstream.seen == []


async def test_a_run_is_known_by_its_token(gateway, upstream):
    running = await gateway(f"bedrock={upstream.url}", f"other={upstream.url}")
    token = running.gateway.pipeline.signer.run_token
    await call(running, key_id="OTHER", headers={RUN_HEADER: token})
    await call(running, key_id=DUMMY_KEY_ID, secret=token)
    refusal = await running.send("/to/other" + PATH, BODY, {"authorization": f"Bearer {token}"})
    assert refusal.status == 403
    assert [signer(seen) for seen in upstream.seen] == [(KEY_ID, "eu-west-1", "bedrock")] * 2
    assert token not in str([seen.headers for seen in upstream.seen])


async def test_other_upstreams_other_services_and_bearer_keys_pass_as_they_are(gateway, upstream):
    running = await gateway(upstream.url, f"other={upstream.url}")
    for path, headers in [
        ("/to/other" + PATH, signed(running.url + "/to/other" + PATH)),
        (PATH, signed(running.url + PATH, service="sts")),
        (PATH, {"Authorization": "Bearer dummy-bedrock-key"}),
    ]:
        await running.send(path, BODY, headers)
        assert upstream.seen.pop().headers["authorization"] == headers["Authorization"]


@pytest.mark.parametrize("addons", [[], ["cap-output"]])
async def test_the_forward_door_signs_only_what_it_has_edited(gateway, upstream, addons):
    running = await gateway(f"bedrock={upstream.url}", proxy_port=0, intercept=["127.0.0.1"], addons=addons, run="r")
    key_id = KEY_ID if addons else "OTHER"
    url = upstream.url + PATH
    async with aiohttp.ClientSession(proxy=running.gateway.proxy_url) as http:
        await http.post(URL(url, encoded=True), data=BODY, headers=signed(url, key_id))
    assert signer(upstream.seen[0]) == (key_id, "eu-west-1", "bedrock")
    assert (upstream.seen[0].body != BODY) == bool(addons)
    assert (await running.last())["status"] == 200


async def test_no_secret_is_stored_logged_or_echoed(gateway, upstream, home, caplog):
    async def quote_the_request(request):
        quoted = [request.headers["x-amz-security-token"], request.headers["authorization"][-64:]]
        return web.json_response({"message": f"Expected {quoted}"}, status=403)

    upstream.reply = quote_the_request
    running = await gateway(upstream.url)
    headers = signed(running.url + PATH, "OTHER") | {RUN_HEADER: running.gateway.pipeline.signer.run_token}
    with caplog.at_level(logging.DEBUG):
        answer = await running.send(PATH, BODY, headers)
        await running.last()
    assert "Expected" in answer.json["message"]
    everything = on_disk(home) + caplog.text.encode() + answer.body
    for secret in (SECRET, TOKEN, upstream.seen[0].headers["authorization"][-64:], headers["Authorization"][-64:]):
        assert secret.encode() not in everything


async def test_an_error_inside_a_stream_does_not_echo_the_session_token(gateway, upstream, home):
    quoting = json.dumps({"message": f"Expired: {TOKEN}{KEY_ID}"}).encode()
    headers = {":message-type": "exception", ":exception-type": "validationException"}
    upstream.answers(aws_frames.encode(headers, quoting), 200, "application/vnd.amazon.eventstream")
    running = await gateway(upstream.url)
    answer = await call(running, PATH + "-with-response-stream")
    assert answer.body == aws_frames.encode(headers, b'{"message": "Expired: [redacted]"}')
    assert "Expired: [redacted]" in (await running.last())["error"]
    assert TOKEN.encode() not in on_disk(home)


async def test_a_login_is_followed_while_the_gateway_runs(gateway, upstream, tmp_path, monkeypatch, no_keys):
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    running = await gateway(upstream.url)
    assert "missing or have expired (NoCredentialsError)" in (await call(running)).json["message"]
    for key_id in ("FIRST", "SECOND"):
        lines = [f"{name.lower()} = {value}" for name, value in aws_mock.variables(key_id).items()]
        (tmp_path / "credentials").write_text("\n".join(["[default]", *lines]))
        await call(running, key_id=key_id)
    assert [signer(seen)[0] for seen in upstream.seen] == ["FIRST", "SECOND"]


async def test_expired_credentials_get_an_error_in_the_shape_of_aws(gateway, upstream, monkeypatch):
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00Z")
    answer = await call(await gateway(upstream.url))
    assert (answer.status, answer.headers["x-amzn-errortype"]) == (403, "AccessDeniedException")
    assert "have expired" in answer.json["message"]


async def test_other_calls_go_on_during_a_lookup(gateway, upstream, tmp_path, monkeypatch, no_keys):
    running = await gateway(upstream.url)
    printed = {"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET + KEY_ID, "SessionToken": TOKEN + KEY_ID}
    # The login ends only if the gateway answers meanwhile.
    script = f"curl -qsf -m 10 -o /dev/null {running.url}/_gateway/health && echo '{json.dumps(printed)}'"
    (tmp_path / "login.sh").write_text(script)
    (tmp_path / "config").write_text(f"[default]\ncredential_process = sh {tmp_path}/login.sh\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert (await call(running)).status == 200


async def test_without_the_extra_the_error_names_the_install_command(gateway, upstream, monkeypatch):
    monkeypatch.delitem(sys.modules, "gateway.proxy.aws.account", raising=False)
    monkeypatch.setitem(sys.modules, "botocore.auth", None)
    answer = await call(await gateway(upstream.url))
    assert "pip install 'harness-proxy[bedrock]'" in answer.json["message"]


def test_nothing_imports_botocore_until_a_request_is_signed():
    program = "import sys, gateway.cli.run, gateway.cli.start; sys.exit('botocore' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("path", "service", "origin"),
    [
        (PATH, "bedrock", "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("/anthropic/v1/messages", "bedrock-mantle", "https://bedrock-mantle.eu-west-1.api.aws"),
        ("/v1/messages", "aws-external-anthropic", "https://aws-external-anthropic.eu-west-1.api.aws"),
        (PATH, None, "https://bedrock-runtime.ap-south-1.amazonaws.com"),
        ("/to/vertex/v1/projects/p/locations/us-east5/x", None, "https://us-east5-aiplatform.googleapis.com"),
        ("/to/vertex/v1/projects/p/locations/eu/x", None, "https://aiplatform.eu.rep.googleapis.com"),
        ("/to/vertex/v1/projects/p/locations/global/x", None, "https://aiplatform.googleapis.com"),
        ("/to/vertex/v1/projects/p/locations/mine.test#/x", None, "https://aiplatform.googleapis.com"),
    ],
)
def test_with_no_upstream_the_region_chooses_the_host(path, service, origin, tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[default]\nregion = ap-south-1\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    headers = {"authorization": signed("http://gateway.test/", service=service)["Authorization"]} if service else {}
    assert upstreams.choose({}, upstreams.parse_target(path), headers).origin == origin
