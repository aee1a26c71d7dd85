"""The variables that send a program through the forward door."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote, urlsplit

_REPLACE_TRUST = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
CA_VARIABLES = (*_REPLACE_TRUST, "NODE_EXTRA_CA_CERTS")
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "127.0.0.0/8")


def proxy_variables(
    base_url: str,
    proxy_url: str,
    ca_bundle: str | Path | None = None,
    label: str | None = None,
    direct_loopback: bool = False,
    ca_variables: Sequence[str] = (),
) -> dict[str, str]:
    """`ca_bundle` must hold the usual authorities as well as ours, since most of its variables replace them."""
    if label:  # some clients send a user name only when it has a password
        proxy_url = proxy_url.replace("://", f"://{quote(label, safe='')}:x@", 1)
    direct = ",".join([urlsplit(base_url).netloc, *(_LOOPBACK if direct_loopback else ())])
    variables = {"HTTP_PROXY": proxy_url, "HTTPS_PROXY": proxy_url, "ALL_PROXY": proxy_url, "NO_PROXY": direct}
    variables |= {name.lower(): value for name, value in variables.items()}
    variables["NODE_USE_ENV_PROXY"] = "1"
    return variables | dict.fromkeys((*CA_VARIABLES, *ca_variables) if ca_bundle else (), str(ca_bundle))
