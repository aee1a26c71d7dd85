"""A signature covers the host and the body, so a relayed request needs a new one. This decides who gets it."""

import asyncio
import hmac
import secrets
from hashlib import sha256
from typing import TYPE_CHECKING

from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from gateway.base import awake
from gateway.config import clouds
from gateway.config.clouds import AwsKeys, AwsLogin, AwsService, AwsSignature
from gateway.config.options import MEGABYTE, Config
from gateway.config.upstreams import Upstream
from gateway.proxy.aws import verify
from gateway.record.exchange import Exchange, Stop
from gateway.wire.vendors import is_model_host

if TYPE_CHECKING:
    from gateway.proxy.aws.account import AwsAccount

RUN_HEADER = "x-gateway-run-token"
DUMMY_KEY_ID = "GATEWAYPLACEHOLDERID"  # a sandbox's; its secret is the run's token
NO_EXTRA = "signing requests for AWS needs botocore: pip install 'harness-proxy[bedrock]'"
_LOOKUP_SECONDS = 60
_LOGIN_ADVICE = "Log in (aws sso login), or set AWS_PROFILE or the key variables where the gateway is started."


class AwsSigner:
    def __init__(self, config: Config) -> None:
        self.run_token = secrets.token_hex(20)  # given only to a harness that this gateway starts
        self._config = config
        self._login = AwsLogin()
        self._account: AwsAccount | None = None

    def use(self, login: AwsLogin) -> None:
        """Sign as the user that a harness's settings name."""
        if login != self._login:
            self._login = login
            self._account = None

    async def sign(
        self, request: web.BaseRequest, arrived: bytes, exchange: Exchange, headers: CIMultiDict[str], body: bytes
    ) -> None:
        """Edits `headers` if the request needs a new signature. Raises Stop if it may not have one.

        `arrived` is the body that the client signed, and `body` the one that will be sent.
        """
        headers.popall(RUN_HEADER, None)
        signature = clouds.aws_signature(headers)
        is_token_bearer = self._is_token(headers.get("authorization", "").removeprefix("Bearer "))
        if not (signature or is_token_bearer):
            return
        assert exchange.upstream
        scope = self._scope(exchange.upstream, signature)
        if scope is None and is_token_bearer:
            raise Stop(403, f"{exchange.upstream.url} is not this run's Bedrock upstream", blocked=True)
        if scope is None:
            return
        if signature and body is arrived and _still_holds(signature, request, exchange, headers):
            return
        arrived_hash = await _hash(arrived)
        has_token = is_token_bearer or self._shows_token(request, arrived_hash, signature)
        account, keys = await self._keys(signature.key_id if signature else "")
        if not (has_token and self._is_configured(exchange.upstream)):
            _check_caller(request, arrived_hash, signature, keys)
        body_hash = arrived_hash if body is arrived else await _hash(body)
        service, region = scope
        account.sign(keys, (service.signing_name, region), request.method, exchange.url, headers, body_hash)
        digest = headers["authorization"].rpartition("=")[2]
        exchange.signing_secrets = [secret for secret in (keys.secret, keys.token, digest) if secret]

    def _is_token(self, text: str) -> bool:
        return hmac.compare_digest(text.encode(errors="replace"), self.run_token.encode())

    def _shows_token(self, request: web.BaseRequest, body_hash: str, signature: AwsSignature | None) -> bool:
        if signature and signature.key_id == DUMMY_KEY_ID:
            return verify.is_signed_with(self.run_token, request, body_hash, signature)
        return self._is_token(request.headers.get(RUN_HEADER, ""))

    def _is_configured(self, upstream: Upstream) -> bool:
        """By its origin, as the forward door names no path."""
        configured = self._config.upstreams.get(upstream.name)
        return configured is not None and configured.origin == upstream.origin

    def _scope(self, upstream: Upstream, signature: AwsSignature | None) -> tuple[AwsService, str] | None:
        """The service and the region to sign for. None if this upstream is not Bedrock."""
        if at_aws := clouds.aws_service_at(upstream.origin):
            return at_aws
        if not self._is_configured(upstream):
            return None
        service = clouds.AWS_SERVICES.get(upstream.name)
        if not upstream.name and not is_model_host(URL(upstream.origin).host or ""):
            service = signature.service if signature else self._login.service
        region = signature.region if signature else self._login.region
        return (service, region) if service and region else None

    async def _keys(self, callers_key_id: str) -> "tuple[AwsAccount, AwsKeys]":
        try:
            account = self._account or await asyncio.to_thread(_open_account, self._login)
        except ImportError:
            raise Stop(403, NO_EXTRA) from None
        account = self._account = self._account or account
        if keys := account.at_hand(callers_key_id):
            return account, keys
        try:
            async with awake.Timeout(_LOOKUP_SECONDS):
                return account, await asyncio.to_thread(account.fetch)
        except Exception as error:  # its text may quote what a credential process printed
            problem = f"your AWS credentials are missing or have expired ({type(error).__name__})"
            raise Stop(403, f"{problem}. {_LOGIN_ADVICE}") from None


def _open_account(login: AwsLogin) -> "AwsAccount":
    from gateway.proxy.aws.account import AwsAccount

    return AwsAccount(login)


def _still_holds(
    signature: AwsSignature, request: web.BaseRequest, exchange: Exchange, headers: CIMultiDict[str]
) -> bool:
    """At the forward door, the client has signed for the real host."""
    if signature.key_id == DUMMY_KEY_ID or exchange.url.partition("://")[2] != request.host + request.raw_path:
        return False
    names = set(signature.headers) - {"host", "content-length"}
    return all(headers.getall(name, ()) == request.headers.getall(name, ()) for name in names)


def _check_caller(request: web.BaseRequest, body_hash: str, signature: AwsSignature | None, keys: AwsKeys) -> None:
    if signature is None or signature.key_id != keys.key_id:
        problem = (
            "this request is signed with other AWS credentials than the gateway's, so it was not signed again. "
            "Start the client with `gateway run`, or give both the same keys."
        )
    elif not verify.is_fresh(request, signature):
        problem = f"this request's X-Amz-Date is not within {verify.MAX_AGE_MINUTES} minutes of the gateway's clock"
    elif not verify.is_signed_with(keys.secret, request, body_hash, signature):
        problem = "this request's signature does not match the request and the gateway's AWS credentials"
    else:
        return
    raise Stop(403, problem)


async def _hash(body: bytes) -> str:
    if len(body) < MEGABYTE:
        return sha256(body).hexdigest()
    return (await asyncio.to_thread(sha256, body)).hexdigest()
