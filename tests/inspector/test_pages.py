"""The pages, in Chromium."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jwt
import pytest
from playwright.sync_api import expect

import worktop
from server.harness import http, post, running
from support import APIS, CHAT, Conversation, Provider
from worktop.cli import main
from worktop.inspector.page import standalone
from worktop.stores import Key

EXAMPLES = Path(__file__).parents[2] / "examples" / "conversations"
MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><!-- <b>bold</b> {0} $&"


def as_file(engine, title="A session"):
    path = Path("会话.html").absolute()
    path.write_bytes(standalone(engine.store, {Key("", "", "s"): title}))
    return path.as_uri()


def go_to(page, call):
    page.get_by_role("spinbutton").fill(str(call))
    page.keyboard.press("Enter")


@pytest.mark.parametrize("api", APIS)
def test_the_request_shown_is_the_one_sent(engine, visit, api):
    talk, sent = Conversation(api, 1, messy=True), []
    for _ in range(14):
        talk.advance(sent[-1] if sent else None, edits=True)
        sent.append(engine.fit(talk.request(), session="s", api=api).request)
    page = visit(as_file(engine) + "#call=1&tab=request")
    for request in sent:
        assert json.loads(page.locator(".request pre").text_content()) == request
        page.keyboard.press("ArrowRight")
    with page.expect_download() as download:
        page.get_by_text("Download").click()
    assert json.loads(download.value.path().read_bytes()) == sent[-1]
    page.get_by_role("button", name="Window").click()
    for call in range(1, len(sent), 6):  # every row opens
        go_to(page, call)
        page.evaluate("document.querySelectorAll('summary').forEach((row) => row.click())")


def test_search_says_when_a_text_left_and_why(engine, visit):
    talk = Conversation(CHAT).user("hello")
    fits = [engine.fit(talk.request(), session="s")]
    talk.step("\n".join(f"Row {n} is parcel P-{n:04} of the batch." for n in range(120)))
    for _ in range(8):
        fits.append(engine.fit(talk.request(), session="s"))
        talk.chat(2, length=100)
    held = {f"P-{n:04}": [f"P-{n:04}" in json.dumps(fitted.request) for fitted in fits] for n in range(120)}
    parcel, calls = next((parcel, calls) for parcel, calls in held.items() if calls[1] and not calls[-1])
    left = len(calls) - calls[::-1].index(True) + 1

    page = visit(as_file(engine))
    answer = page.get_by_role("status")
    page.get_by_role("searchbox").fill(parcel.lower())
    expect(answer).to_contain_text("Not in the window on call 9")
    expect(answer).to_contain_text(f"It left on call {left}: ")
    page.get_by_label("Matches only").check()
    expect(page.locator(".group mark")).to_have_text(parcel)
    for call, has in enumerate(calls, 1):
        go_to(page, call)
        expect(answer).to_contain_text(f"{'In' if has else 'Not in'} the window on call {call}")
    go_to(page, 1)
    expect(answer).to_contain_text("It first appears on call 2.")
    page.get_by_text("Go to call 2").click()
    expect(answer).to_contain_text("Found in: #3.")
    page.get_by_role("searchbox").fill("P-(.*")
    expect(answer).to_have_text("Nowhere in this session")


def test_a_replay_shows_what_happened_to_each_message(visit, capsys):
    arguments = [str(EXAMPLES / "incident.en.json"), "--window", "6000", "--find", "INC-48213", "--json"]
    assert main(["replay", *arguments, "--html", "report.html"]) == 0
    reports = json.loads(capsys.readouterr().out)["conversations"][0]["calls"]
    page = visit(Path("report.html").absolute().as_uri())
    expect(page.get_by_role("status")).to_contain_text(f"In the window on call {len(reports)}")
    expect(page.locator(".tiles")).to_contain_text(f"{sum(report['tokens'] for report in reports):,}")
    rewrites = [report for report in reports if report["rewrite"]]
    assert page.locator("path.rewrite").get_attribute("d").count("M") == len(rewrites)

    go_to(page, rewrites[0]["call"])
    expect(page.locator(".boundary")).to_contain_text(rewrites[0]["rewrite"])
    expect(page.locator(".group").last).to_contain_text(f"by call {rewrites[0]['call']}")
    box = page.locator("path.history").bounding_box()
    page.mouse.click(box["x"] + box["width"] - 3, box["y"] + 20)
    expect(page.locator("h2")).to_contain_text(f"Call {len(reports)}")
    go_to(page, next(one["call"] for one in reports if any(c["why"] == "compacted" for c in one["changes"])))
    page.locator("summary", has_text="compacted").first.click()
    original, shrunk = page.locator(".beside pre").all_text_contents()
    assert json.loads(original) and len(shrunk) < len(original)


def test_each_note_says_where_it_came_from(engine, visit):
    engine.knowledge.add("refunds", "A refund takes five days.")
    engine.fit(Conversation().user("How long does a refund take?").request(), session="s", notes=["A gold member."])
    notes = visit(as_file(engine)).locator(".row.notes")
    expect(notes.filter(has_text="gold member")).to_contain_text("for this turn")
    expect(notes.filter(has_text="five days")).to_contain_text("passages from knowledge")


def test_replay_will_not_overwrite_its_input(capsys):
    Path("chat.json").write_text('[{"role": "user", "content": "hello"}]')
    assert main(["replay", "chat.json", "--html", "./chat.json"]) == 1
    assert "overwrite" in capsys.readouterr().err


def test_text_stays_text(engine, visit):
    talk = Conversation(CHAT, system=MARKUP).user(MARKUP + "\ud83d").step(json.dumps({"城市": "北京", MARKUP: 2**70}))
    engine.fit(talk.request(), session="s")
    page = visit(as_file(engine, title=MARKUP))
    page.get_by_role("searchbox").fill("北京")
    expect(page.get_by_role("status")).to_contain_text("In the window")
    page.get_by_role("searchbox").fill("<b>bold")
    page.evaluate("document.querySelectorAll('summary').forEach((row) => row.click())")
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".system .prose")).to_have_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    assert page.title() == "worktop"


def test_language_and_theme_follow_the_browser_and_can_be_switched(engine, visit):
    engine.fit(Conversation().user("hello").request(), session="s")
    page = visit(as_file(engine), locale="zh-CN", color_scheme="dark", viewport={"width": 390, "height": 800})
    expect(page.locator("h2")).to_contain_text("第 1 次调用")
    expect(page.locator("html")).to_have_css("background-color", "rgb(15, 18, 24)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.get_by_text("English").click()
    page.get_by_label("Light or dark").click()
    expect(page.locator("h2")).to_contain_text("Call 1")
    expect(page.locator("html")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_every_phrase_has_its_chinese():
    static = Path(worktop.__file__).parent / "inspector" / "static"
    phrases = {one for file in static.glob("*.js") for one in re.findall(r'\bt\(("[^"]+")', file.read_text("utf-8"))}
    words = (static / "words.js").read_text("utf-8")
    assert len(phrases) > 40
    assert [phrase for phrase in phrases if f"{phrase}:" not in words] == []


def test_inspect_serves_a_store_behind_the_token_it_prints(engine, visit):
    for user in ("张三", "a&b=#c"):
        engine.fit(Conversation().user(f"hello from {user}").request(), session="a/b c", user=user, credential="key")
    command = [sys.executable, "-m", "worktop.cli", "inspect", "--store", "sqlite:///w.db", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = server.stdout.readline().split()[-1]
            token = link.partition("#token=")[2]
            page = visit(link)
            page.get_by_text("hello from a&b=#c").click()
            expect(page.locator(".rows")).to_contain_text("hello from a&b=#c")
            assert token not in page.url

            stranger = visit(page.url)
            stranger.get_by_label("Token").fill("wrong")
            stranger.keyboard.press("Enter")
            expect(stranger.get_by_text("That token is wrong")).to_be_visible()
            stranger.get_by_label("Token").fill(token)
            stranger.keyboard.press("Enter")
            expect(stranger.locator(".rows")).to_contain_text("hello from a&b=#c")

            page.get_by_text("Sessions").click()
            page.get_by_role("searchbox").fill("张三")
            expect(page.locator("tbody tr")).to_have_count(1)
        finally:
            server.terminate()


def test_the_gateway_mounts_it_only_when_asked_and_behind_its_own_token(visit):
    secret, token = "s" * 40, "the-inspectors-own-token"
    user = jwt.encode({"sub": "ann", "exp": 2**33}, secret)
    with Provider() as provider:
        settings = {"store": "memory://", "window": 3_000}
        with running(gateway={"upstream": provider.url}, **settings) as gateway:
            assert http().get(f"{gateway.url}/inspector/").status_code == 404
        mounted = {"upstream": provider.url, "upstream_key": "key", "inspector_token": token}
        with running(gateway=mounted, access={"jwt_secret": secret}, **settings) as gateway:
            request = Conversation().user("private words").request()
            assert [post(gateway, CHAT, request, key).status_code for key in (user, token)] == [200, 401]
            asked = http().get(f"{gateway.url}/inspector/api/sessions", headers={"authorization": f"Bearer {user}"})
            assert asked.status_code == 401
            page = visit(f"{gateway.url}/inspector#token={token}")
            page.get_by_text("private words").click()
            expect(page.locator(".rows")).to_contain_text("private words")
