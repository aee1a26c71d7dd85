"""The user's AWS credentials, and signing with them. Only this module imports botocore, which is an extra."""

import logging
import threading

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials, RefreshableCredentials
from botocore.exceptions import NoCredentialsError
from botocore.session import Session
from multidict import CIMultiDict

from gateway.config.clouds import AwsKeys, AwsLogin

# Its log quotes session tokens and signatures.
logging.getLogger("botocore").setLevel(logging.CRITICAL + 1)

_FROM_FILES = ("shared-credentials-file", "config-file")


class _HashedBodyAuth(SigV4Auth):  # type: ignore[misc]
    """The body's hash is known already, and a body can be many megabytes."""

    def payload(self, request: AWSRequest) -> str:
        return str(request.context["body_hash"])


class AwsAccount:
    def __init__(self, login: AwsLogin) -> None:
        self._profile = login.profile or None
        self._lock = threading.Lock()
        self._source: Credentials | None = None
        self._keys = login.keys

    def at_hand(self, callers_key_id: str) -> AwsKeys | None:
        """The keys last fetched, or None if `fetch` must be called.

        That includes a caller with other keys than those read from files, since a login may have rewritten these.
        """
        source = self._source
        if isinstance(source, RefreshableCredentials) and source.refresh_needed():
            return None
        if source and source.method in _FROM_FILES and source.access_key != callers_key_id:
            return None
        return self._keys

    def fetch(self) -> AwsKeys:
        """Blocks, as it may read files, run the user's credential process or call AWS."""
        with self._lock:
            source = self._source
            if source is None or source.method in _FROM_FILES:
                source = Session(profile=self._profile).get_credentials()
            try:
                if source is None:
                    raise NoCredentialsError
                frozen = source.get_frozen_credentials()
            except Exception:
                self._source = None  # so that a new login is found
                self._keys = None
                raise
            self._keys = AwsKeys(frozen.access_key, frozen.secret_key, frozen.token or "")
            self._source = source
            return self._keys

    @staticmethod
    def sign(
        keys: AwsKeys, scope: tuple[str, str], method: str, url: str, headers: CIMultiDict[str], body_hash: str
    ) -> None:
        """Replaces the signature in `headers`. `scope` is the service's signing name and the region."""
        for name in ("authorization", "x-amz-date", "x-amz-security-token"):
            headers.popall(name, None)
        if "x-amz-content-sha256" in headers:
            headers["x-amz-content-sha256"] = body_hash
        request = AWSRequest(method, url)
        request.context["body_hash"] = body_hash
        for name, value in headers.items():
            if name.lower().startswith(("x-amz", "content-type")):
                request.headers[name] = value
        _HashedBodyAuth(Credentials(keys.key_id, keys.secret, keys.token or None), *scope).add_auth(request)
        for name in ("X-Amz-Date", "X-Amz-Security-Token", "Authorization"):
            if name in request.headers:
                headers[name] = request.headers[name]
