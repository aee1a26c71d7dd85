import gc
import os
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import Running, Upstream

VOCABULARY = Path(__file__).parent.parent / ".tools" / "vocabulary"

os.environ["GATEWAY_OFFLINE"] = "1"
if VOCABULARY.is_dir():
    os.environ["TIKTOKEN_CACHE_DIR"] = str(VOCABULARY)
for name in list(os.environ):
    if name.lower().endswith("_proxy") or name.startswith(("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_", "AWS_")):
        del os.environ[name]
os.environ |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The SDKs' types and the tests stay to the end, so the collector need not walk them, now or later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GATEWAY_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
async def gateway(home):
    """`await gateway(URL or NAME=URL, ..., **config)` starts a real gateway in this process and returns a `Running`."""
    async with AsyncExitStack() as stack:

        async def start(*upstreams, **config):
            return await stack.enter_async_context(Running(config.pop("home", home), upstreams, **config))

        yield start


@pytest.fixture
async def upstream():
    """A server that answers as told, and remembers what it got."""
    async with Upstream() as server:
        yield server


@pytest.fixture
def guarded(gateway, tmp_path):
    """Like `gateway`, under a policy given as text. The file is `tmp_path / "policy.toml"`."""

    async def start(url, policy, **config):
        (tmp_path / "policy.toml").write_text(policy)
        return await gateway(url, policies=[str(tmp_path / "policy.toml")], **config)

    return start
