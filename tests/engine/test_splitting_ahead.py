from worktop import Engine, fitter
from worktop.window import sources


def first_digest(monkeypatch):
    """The request of a first rewrite, and how many texts that call split."""
    engine, messages, split = Engine(window=6_000, reserve=0, working_size=0, store="memory://"), [], []
    monkeypatch.setattr(sources, "_split", lambda *given, real=sources._split: split.append(given) or real(*given))
    for number in range(1_000):
        split.clear()
        messages.append({"role": "user", "content": f"Where is order SO-{number:05}?"})
        fitted = engine.fit({"model": "gpt-4o", "messages": messages}, session="s")
        if fitted.report.rewrite:
            return fitted.request, len(split)
        messages.append({"role": "assistant", "content": f"Order SO-{number:05} ships on day {number}."})
    raise AssertionError("no rewrite")


def test_a_window_that_fills_is_split_ahead_of_its_first_digest(monkeypatch):
    request, at_once = first_digest(monkeypatch)
    monkeypatch.setattr(fitter, "MOST_WORKING_SIZE", 0)
    same, left = first_digest(monkeypatch)
    assert same == request
    assert left < 10 < 100 < at_once
