"""The inspector on a growing session, in Chromium. With --screenshots, retakes the READMEs' pictures instead."""

import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path
from statistics import median

from common import QUICK, SYSTEM, conversation, print_heading, print_machine, print_row, rounded, timed
from playwright.sync_api import Browser, sync_playwright

from worktop import Engine, cli
from worktop.inspector.page import standalone
from worktop.stores import Key

SIZES = (10, 100, 1_000) if QUICK else (100, 1_000, 10_000)  # calls
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def measure(browser: Browser, file: Path) -> None:
    engine, messages = Engine(window=128_000, store="memory://"), [{"role": "system", "content": SYSTEM}]
    script, columns = conversation(0), []
    for calls in SIZES:
        while len(messages) < 2 * calls:  # each call follows a question or a result
            messages += islice(script, 2 if len(messages) > 1 else 1)
            engine.fit({"model": "gpt-5.6", "messages": messages}, session="s")
        columns.append(figures(browser, file, engine))
    print_heading("The inspector", ("Step", *(f"{calls:,} calls" for calls in SIZES), "Growth"))
    for name in columns[0]:
        values = [column[name] for column in columns]
        print_row(name, *map(rounded, values), rounded(values[-1] / values[-2]))


def figures(browser: Browser, file: Path, engine: Engine) -> dict[str, float]:
    def write() -> None:
        file.write_bytes(standalone(engine.store, {Key("", "", "s"): "A long session"}))

    found = {"Rebuilding the calls and writing the file, ms": median(timed(write) for _ in range(3))}
    found["The file's size, MB"] = file.stat().st_size / 1e6
    page = browser.new_page(viewport={"width": 1360, "height": 900})
    queries = iter(range(10))
    actions = {
        "Opening it, ms": lambda: (page.goto("about:blank"), page.goto(file.as_uri())),
        "Going to another call, ms": lambda: page.keyboard.press("ArrowLeft"),
        "A search, ms": lambda: page.fill("[type=search]", f"SO-{next(queries)}"),
    }
    for name, action in actions.items():
        found[name] = median(timed(lambda action=action: (action(), page.evaluate(PAINTED))) for _ in range(7))
    page.close()
    return found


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
    if not shutil.which("chromium"):
        print("Skipped the inspector: chromium is not on the PATH.")
        sys.exit()
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        (screenshots if "--screenshots" in sys.argv else measure)(chromium, Path(folder, "report.html"))
