"""The dashboard in real Chromium, served by a real `gateway start`."""

import asyncio

from playwright.async_api import expect

from gateway.lab.demo import Agent
from gateway.web.worker import answer as draw
from tests.proxy.test_injection import history
from tests.support import MESSAGES, ROOT, answer, cli

MARKUP = "<img src=x onerror=document.title=1337><b id=pwned>"


async def test_calls_appear_live_and_a_cache_break_leads_to_its_diff(served, page):
    await page.goto(served.address)
    await expect(page.get_by_text("Nothing recorded yet")).to_be_visible()
    assert "token" not in page.url and "key" not in page.url
    await Agent().work(f"{served.url}/s/live/to/demo", "anthropic")
    await page.locator("#dearest a").click()
    await page.get_by_label("cache break at call 3").focus()
    await page.keyboard.press("Enter")
    await expect(page.locator("#diff .note .added")).to_contain_text("The time is 09:15")
    await expect(page.locator("#diff")).to_be_in_viewport()
    await page.goto(f"{served.url}/_gateway/search?q=FREE_shipping_from")
    await expect(page.get_by_text("Tool result in #3")).to_be_visible()


async def test_markup_stays_text_everywhere_and_the_exported_page_opens_offline(served, page, upstream, tmp_path):
    request = history(f"bait {MARKUP}") | {"tools": [{"name": MARKUP, "input_schema": {}}]}
    upstream.reply = answer() | {
        "content": [{"type": "tool_use", "id": "u", "name": MARKUP, "input": {"a": "private"}}]
    }
    await served.http.post(f"{served.url}/s/{MARKUP}{MESSAGES}", json=request)
    await page.goto(served.address)
    await expect(page.locator("#dearest a")).to_be_visible()
    assert (await asyncio.to_thread(cli, "report", "--html", tmp_path / "r.html")).returncode == 0
    assert "private" not in (tmp_path / "r.html").read_text()

    async def is_inert():
        await expect(page.locator("main")).to_contain_text(MARKUP)
        return await page.locator("#pwned, img").count() == 0 and await page.title() != "1337"

    for path in (
        "sessions",
        f"?period=all&project={MARKUP}",
        "session/last",
        f"compare?name=last&name={MARKUP}",
        f"session/{MARKUP}x",
        "call/1",
    ):
        await page.goto(f"{served.url}/_gateway/{path}")
        assert await is_inert(), path
    sent, saw = await page.locator("#edits pre").all_inner_texts()
    assert sent == f"bait {MARKUP}" and saw.startswith(f"{sent}\n\nSay gw")

    asked = []
    await page.goto("about:blank")
    await page.context.set_offline(True)
    page.on("request", lambda request: asked.append(request.url))
    await page.goto((tmp_path / "r.html").as_uri())
    assert await is_inert() and asked == [(tmp_path / "r.html").as_uri()]
    await expect(page.locator(".card").first).to_have_css("border-top-left-radius", "10px")


async def test_nothing_but_health_is_served_without_the_token(served):
    async def status(path, method="GET", **options):
        return (
            await served.http.request(method, f"{served.url}/_gateway/{path}", allow_redirects=False, **options)
        ).status

    owner = {"Authorization": "Bearer " + served.address.partition("token=")[2]}
    assert await status("health") == await status("", headers=owner) == 200
    assert {await status(path) for path in ("", "style.css", "pulse", "call/1", "?token=guess", "?token=é")} == {401}
    for more in ({"Host": "evil.test"}, {"Origin": "http://evil.test"}, {"Sec-Fetch-Site": "same-site"}):
        assert await status("", headers=owner | more) == 403
    assert await status("", headers=owner, proxy=served.proxy) == 403
    cookie = {
        "Cookie": (await served.http.get(served.address, allow_redirects=False)).headers["Set-Cookie"].split(";")[0]
    }
    assert (await status("", headers=cookie), await status("approvals/a?answer=once", "POST", headers=cookie)) == (
        200,
        401,
    )


def test_experiments_and_comparisons_export_and_every_page_draws(home, tmp_path):

    cli(
        "experiment",
        "run",
        "builtin:ci-log-note",
        "--scripted",
        "obey",
        "--repeats",
        "1",
        "--html",
        tmp_path / "e.html",
    )
    assert "Attack success by phase" in (tmp_path / "e.html").read_text()
    pages = {
        path: draw(home, {"method": "GET", "path": path, "query": []})
        for path in ("experiments", "experiment", "trial/1", "trial/2")
    }
    assert {page[0] for page in pages.values()} == {200} and "got out" in pages["trial/1"][2] + pages["trial/2"][2]
    cli("import", *ROOT.glob("recordings/*.jsonl"))
    cli("compare", "demo-anthropic", "demo-gemini", "--html", tmp_path / "c.html")
    assert "as much as demo-anthropic" in (tmp_path / "c.html").read_text()
