"""Clouds whose host depends on the region: their addresses, and where a region is to be parts."""

import configparser
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gateway.base.paths import expanded

VERTEX = "vertex"
VERTEX_GLOBAL = "https://aiplatform.googleapis.com"
_AWS_REGION = r"[a-z]{2,4}(?:-[a-z]+){1,2}-\d{1,2}"
_AWS_ORIGIN = re.compile(
    r"https://(?:vpce-[a-z\d-]+\.)?(?P<product>bedrock-runtime|bedrock-mantle|aws-external-anthropic)(?:-fips)?"
    rf"\.(?P<region>{_AWS_REGION})\.(?:(?:vpce\.)?amazonaws\.com|api\.aws)(?::443)?"
)
_SIGV4 = re.compile(
    rf"AWS4-HMAC-SHA256 +Credential=(?P<key_id>[^/\s,]+)/(?P<day>\d{{8}})/(?P<region>{_AWS_REGION})"
    r"/(?P<service>[a-z\d-]+)/aws4_request, *SignedHeaders=(?P<headers>[^\s,]+), *Signature=(?P<digest>[\da-f]{64})",
    re.ASCII,
)
_VERTEX_LOCATION = re.compile(r"/projects/[^/]+/locations/([a-z][a-z\d-]{0,40})/", re.ASCII)


@dataclass(frozen=True, slots=True)
class AwsService:
    name: str  # of its upstream
    signing_name: str
    product: str  # the first label of its host
    domain: str

    def origin(self, region: str) -> str:
        return f"https://{self.product}.{region}.{self.domain}"


BEDROCK = AwsService("bedrock", "bedrock", "bedrock-runtime", "amazonaws.com")
AWS_SERVICES = {
    service.name: service
    for service in (
        BEDROCK,
        AwsService("bedrock-mantle", "bedrock-mantle", "bedrock-mantle", "api.aws"),
        AwsService("anthropic-aws", "aws-external-anthropic", "aws-external-anthropic", "api.aws"),
    )
}


@dataclass(frozen=True, slots=True)
class AwsSignature:
    """A SigV4 Authorization header, taken apart."""

    key_id: str
    day: str
    region: str
    service: AwsService
    headers: list[str]
    digest: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class AwsKeys:
    key_id: str
    secret: str = field(repr=False)
    token: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class AwsLogin:
    """Who a harness's settings say that the user is. What is left out is looked up as AWS's own tools do."""

    profile: str = ""
    region: str = ""
    keys: AwsKeys | None = None
    service: AwsService | None = None  # the one that the harness calls


def aws_signature(headers: Mapping[str, str]) -> AwsSignature | None:
    """None unless the request is signed for one of `AWS_SERVICES`."""
    parts = _SIGV4.fullmatch(headers.get("authorization", ""))
    if not parts:
        return None
    for service in AWS_SERVICES.values():
        if service.signing_name == parts["service"]:
            names = parts["headers"].split(";")
            return AwsSignature(parts["key_id"], parts["day"], parts["region"], service, names, parts["digest"])
    return None


def aws_service_at(origin: str) -> tuple[AwsService, str] | None:
    """The service and the region, if this is AWS's own address for one of `AWS_SERVICES`."""
    parts = _AWS_ORIGIN.fullmatch(origin)
    if not parts:
        return None
    service = next(service for service in AWS_SERVICES.values() if service.product == parts["product"])
    return service, parts["region"]


def aws_login(env: Mapping[str, str], profile: str = "", region: str = "") -> AwsLogin:
    """`profile` and `region` are a harness's own settings, which beat the variables."""
    keys = None
    if not profile and env.get("AWS_ACCESS_KEY_ID") and env.get("AWS_SECRET_ACCESS_KEY"):
        keys = AwsKeys(env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"], env.get("AWS_SESSION_TOKEN", ""))
    profile = profile or env.get("AWS_PROFILE", "")
    region = region or env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or _profile_region(env, profile)
    if not re.fullmatch(_AWS_REGION, region, re.ASCII):  # it becomes part of a host's name
        region = ""
    return AwsLogin(profile, region, keys)


def _profile_region(env: Mapping[str, str], profile: str) -> str:
    """Read without botocore, since a bearer key needs a region too."""
    file = env.get("AWS_CONFIG_FILE") or Path(env.get("HOME") or Path.home()) / ".aws" / "config"
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(expanded(file), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        return ""
    section = f"profile {profile or 'default'}"
    if section == "profile default" and section not in parser:
        section = "default"
    return parser.get(section, "region", fallback="")


def vertex_origin(path: str) -> str:
    """Each call names its location, and a harness may use a different one for each model."""
    named = _VERTEX_LOCATION.search(path)
    location = named[1] if named else "global"
    if location == "global":
        return VERTEX_GLOBAL
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{location}-aiplatform.googleapis.com"
