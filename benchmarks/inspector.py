"""The inspector on a 1,000-call session, in Chromium. With --screenshots, retakes the READMEs' pictures instead."""

import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from common import SYSTEM, conversation, print_figure, print_heading, print_machine, timed
from playwright.sync_api import Browser, sync_playwright

from worktop import Engine, cli
from worktop.inspector.page import standalone
from worktop.stores import Key

CALLS = 1000
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def measure(browser: Browser, file: Path) -> None:
    engine, messages = Engine(window=128_000, store="memory://"), [{"role": "system", "content": SYSTEM}]
    for message in conversation(0):
        messages.append(message)
        if message["role"] != "assistant":
            fitted = engine.fit({"model": "gpt-5.6", "messages": messages}, session="s")
            if fitted.report.call == CALLS:
                break

    def write() -> None:
        file.write_bytes(standalone(engine.store, {Key("", "", "s"): "A long session"}))

    print_heading(f"The inspector on {CALLS:,} calls, the last of {fitted.report.kept} messages")
    print_figure("rebuilding the calls and writing the file", median(timed(write) for _ in range(3)), "ms")
    print_figure("the file", file.stat().st_size / 1e6, "MB")
    page = browser.new_page(viewport={"width": 1360, "height": 900})
    queries = iter(range(10))
    actions = {
        "opening it": lambda: (page.goto("about:blank"), page.goto(file.as_uri())),
        "going to another call": lambda: page.keyboard.press("ArrowLeft"),
        "a search": lambda: page.fill("[type=search]", f"SO-{next(queries)}"),
    }
    for name, action in actions.items():
        times = [timed(lambda action=action: (action(), page.evaluate(PAINTED))) for _ in range(7)]
        print_figure(f"{name}, until it is painted", median(times), "ms")


def screenshots(browser: Browser, file: Path) -> None:
    for name, example, window, find, call, locale, scheme in (
        ("inspector.png", "incident.en.json", "6000", "INC-48213", 22, "en-US", "light"),
        ("inspector.zh.png", "flight-support.zh.json", "4000", "YS20270109-58316", 16, "zh-CN", "dark"),
    ):
        cli.main(
            ["replay", f"examples/conversations/{example}", "--window", window, "--find", find, "--html", str(file)]
        )
        page = browser.new_page(viewport={"width": 1360, "height": 1120}, locale=locale, color_scheme=scheme)
        page.goto(f"{file.as_uri()}#call={call}")
        page.locator("summary:has(.is-shrunk)").first.dispatch_event("click")
        page.screenshot(path=f"docs/images/{name}")


if __name__ == "__main__":
    print_machine()
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        (screenshots if "--screenshots" in sys.argv else measure)(chromium, Path(folder, "report.html"))
