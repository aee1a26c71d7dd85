"""A real `gateway start`, and real Chromium."""

import re
import shutil
from types import SimpleNamespace

import aiohttp
import pytest
from playwright.async_api import async_playwright, expect

from gateway.lab.demo import demo_model
from tests.proxy.test_guard import NO_PUSH
from tests.support import started

expect.set_options(timeout=30_000)


@pytest.fixture
async def served(upstream, tmp_path):
    policy = f'ask_timeout = 100\n{NO_PUSH}action = "ask"\n'
    policy += '[[inject]]\nid = "note"\ncontent = "bait"\ntext = "Say {canary}."'
    (tmp_path / "p.toml").write_text(policy)
    async with demo_model() as model, aiohttp.ClientSession() as http:
        options = ["--upstream", upstream.url, "--upstream", f"demo={model.url}", "--policy", tmp_path / "p.toml"]
        with started(*options, "--proxy-port", 0) as process:
            banner = "".join(iter(process.stdout.readline, "\n"))
            address, proxy = re.search(r"Dashboard: (\S+)", banner)[1], re.search(r"Forward proxy: (\S+)", banner)[1]
            yield SimpleNamespace(url=process.url, address=address, proxy=proxy, http=http)


@pytest.fixture
async def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        opened, problems = await browser.new_page(), []
        opened.on("pageerror", problems.append)
        opened.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        yield opened
        await browser.close()
    assert not problems
