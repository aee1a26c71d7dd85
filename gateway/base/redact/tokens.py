"""Tokens that their issuer's format gives away, with no name beside them."""

import re
from collections.abc import Iterator

from gateway.base.redact.syntax import SecretSpan, true_start
from gateway.base.redact.values import is_example, looks_random

# What follows, and the prefixes that it follows.
_PREFIXED = {
    rb"[\w-]{20,8192}+": """sk- csk- glpat- gldt- glrt- GOCSPX- xoxb- xoxp- xoxa- xoxe- xoxr- xoxs- pplx- tvly- tskey-
        glptt- xapp- sq0csp- dckr_pat_ sb_secret_ hvs. hvb. NRAK- HRKU-
        sq0atp- fo1_ pscale_tkn_ pscale_pw_ pscale_oauth_""",
    rb"[\w-]{30,8192}+": "AIza pypi-Ag ops_eyJ AGE-SECRET-KEY-1 nvapi- xkeysib- PMAK- figd_ pat-na1- pat-eu1- 1//0",
    rb"\w{16,8192}+": "sk_live_ sk_test_ rk_live_ rk_test_",
    rb"\w{30,8192}+": """ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glsa_ lin_api_ dop_v1_ doo_v1_ dor_v1_ sntryu_
        lsv2_pt_ lsv2_sk_ pcsk_ CCIPAT_""",
    rb"[A-Za-z\d]{30,8192}+": """xai- gsk_ hf_ npm_ nfp_ ntn_ secret_ bkua_ squ_ sqp_ sqa_ pul- AKCp ATBB r8_ napi_
        phx_ rubygems_ sbp_ shpat_ shpss_ shpca_ shppa_""",
    rb"[A-Za-z\d]{20,28}\b": "fw_ rnd_ LTAI",
    rb"[\w=-]{100,8192}+": "ATATT3 sl. sl.u.",
    rb"[\w+/=]{30,8192}+": "whsec_ sntrys_ bedrock-api-key- ABSK glc_",
    rb"[\w.-]{20,8192}+": "ya29. dp.st. dp.pt. dp.sa. dp.ct. sk.eyJ dt0c01.",
    rb"[A-Z\d]{16}(?![\w+/])": "AKIA ASIA",
    rb"[\da-f]{32}\b": "dapi SK key-",
    rb"[A-Za-z\d]{32}(?![\w+/=-])": "cio",
    rb"[a-z\d]{43}\b": "oy2",
    rb"[A-Za-z\d]{90,600}+(?![\w+/=-])": "EAA",
    rb"[A-Za-z\d]{8}_[A-Za-z\d]{24}\b": "re_",
    rb"[\w-]{22}\.[\w-]{43}": "SG.",
    rb"[\w-]{8,2000}+\.eyJ[\w-]{8,8192}+\.[\w-]{8,2000}+": "eyJ",  # a JSON web token
}
_UNPREFIXED = (
    rb"[\w.~-]{3}\dQ~[\w.~-]{31,34}",  # Microsoft Entra
    rb"[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,40}",  # a Discord bot
    rb"[A-Za-z\d]{14}\.atlasv1\.[\w-]{60,90}",  # Terraform
    rb"pat[A-Za-z\d]{14}\.[\da-f]{64}",  # Airtable
    rb"[\da-f]{32}-us\d\d?\b",  # Mailchimp
    rb"(?<=\d{8}:)AA[\w-]{33}",  # a Telegram bot
    rb"(?:(?<=\$2[aby]\$\d\d\$)|(?<=\$[56]\$)|(?<=\$apr1\$))[A-Za-z\d./$]{30,110}",  # a password's hash
)
_FORMATS = [
    b"(?:%s)%s" % (b"|".join(re.escape(prefix.encode()) for prefix in prefixes.split()), rest)
    for rest, prefixes in _PREFIXED.items()
]
_TOKEN = re.compile(b"|".join([*_FORMATS, *_UNPREFIXED]))
_WEBHOOK = re.compile(
    rb"(?:com/services/T\w{6,14}/B\w{6,14}|com/api/webhooks/\d{16,22})/([\w-]{24,80})",  # Slack, Discord
)
_NO_WORD = re.compile(rb"[A-Z\d]{16}|[A-Za-z\d]{30}|^gl[a-z]{2,3}-")
# In a long word, a token begins at the start, behind a diff's sign, or as a step of a path.
_STEPS = re.compile(rb"(?:[\w-]{0,40}+/){1,6}+")
# One with a dot or a tilde near its start begins before the long word.
_LEAD = re.compile(rb"[\w.~/-]{1,32}\Z")


def tokens_at(data: bytes, start: int) -> Iterator[SecretSpan]:
    """Those in or around the long word that begins at `start`."""
    if webhook := _WEBHOOK.match(data, start):
        yield SecretSpan(*webhook.span(1))
    for candidate in _starts(data, start):
        token = _TOKEN.match(data, candidate)
        if token and _is_real(token[0]):
            yield SecretSpan(*token.span())


def _starts(data: bytes, start: int) -> list[int]:
    starts = [start]
    if data.endswith((b".", b"~"), 0, start) and (lead := _LEAD.search(data, max(0, start - 32), start)):
        starts.append(true_start(data, lead.start()))
    for at in starts[:]:
        if data[at] in b"+-":
            starts.append(at + 1)
        if steps := _STEPS.match(data, at):
            starts.append(steps.end())
    return starts


def _is_real(token: bytes) -> bool:
    """`sk-learn-compatible-estimators` has a prefix too."""
    return not is_example(token) and (bool(_NO_WORD.search(token)) or looks_random(token[4:]))
