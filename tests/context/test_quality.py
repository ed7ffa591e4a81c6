"""Replays of two made-up runs in tight windows, which fail when compaction keeps less of what the work needs.

The runs and their labels were written by a model for this project. Each bound sits just above today's figure.
"""

import json
import random

import pytest

from support import Conversation, words
from support.coding import NOUNS, call, edit, read, source
from worktop import Engine
from worktop.context.compaction import tuning
from worktop.evaluation import conversations
from worktop.evaluation.losses import losses
from worktop.evaluation.suite import Need

MUSINGS = [
    "I wonder whether the {} code behaves the same way when the order is empty, though that seems unlikely here.",
    "There could be other callers of the {} code, but they would go through the same entry point as this one.",
    "It might also be a matter of the order in which the {} steps run, which I can look at if this fails.",
    "Is the {} part even used any more?",
]


def calls_in(talk):
    return sum(message["role"] == "assistant" for message in talk.messages)


def debugging(seed):
    """Six bugs. Each is run, traced through a few files, explained and fixed; two fixes come back to an older file."""
    dice, needs = random.Random(seed), []
    talk = Conversation().user("Make the shop's tests pass. Never change a test.")

    def muse(count):
        return " ".join(dice.choice(MUSINGS).format(dice.choice(NOUNS)) for _ in range(count))

    for bug, name in enumerate(dice.sample(NOUNS, 6)):
        log = "".join(f"12:0{bug}:{n:02} worker_{dice.randrange(999)} ran case_{n} in {n} ms\n" for n in range(30))
        cause = f"ValueError: the {name} total is off by {bug + 2} cents"
        call(
            talk, "bash", {"command": f"pytest tests/test_{name}.py -x"}, log + cause, "Let me run the next test file."
        )
        needs.append(Need(f"failure {bug}", [cause], to_call=calls_in(talk) + 14))
        read(talk, name, 5, muse(1))
        for other in range(3):
            read(talk, f"{dice.choice(NOUNS)}{bug}{other}", 7, muse(dice.choice([1, 2, 9])))
        finding = f"The {name} module rounds each line before it sums them, and that is why the cents go missing."
        needs += [
            Need(f"finding {bug}", [finding]),
            Need(f"change {bug}", [[f"shop/{name}.py", "Edited"], "Also changed"]),
        ]
        old = source(name, 5).split("\n\n\n")[dice.randrange(5)].strip()
        edit(talk, name, old, old.replace("* rate", "* exact(rate)"), f"{finding} {muse(4)} I will fix it now.")
        read(talk, f"{name}_report", 7, muse(2))
        read(talk, f"{name}_export", 7, muse(2))
        if bug % 2:
            edit(talk, name, "* exact(rate)", "* exact(rate, 2)", muse(1))
    return talk.reply("All six are fixed."), needs


def exchanging(seed):
    """A customer exchanges an item in each of five orders, and pays by a card that was looked up at the start."""
    dice, needs = random.Random(seed), []
    talk, card = Conversation().user("Hello, I am customer C4410."), f"card_{dice.randrange(10**6)}"
    call(
        talk,
        "get_customer",
        {"customer_id": "C4410"},
        json.dumps({"customer_id": "C4410", "bio": "x " * 70, "pay": card}),
    )
    needs.append(Need("card", [card]))
    for number, noun in enumerate(dice.sample(NOUNS, 5)):
        talk.reply("Thank you for that. What else can I do for you today?").user(
            f"The {noun} in order A7{number}1 is too small."
        )
        items = [{"item_id": f"I{dice.randrange(10**6)}", "name": name, "price": 9.5} for name in (noun, "box", "tape")]
        order = {"order_id": f"A7{number}1", "status": "delivered", "items": items}
        call(talk, "get_order", {"order_id": order["order_id"]}, json.dumps(order))
        sizes = [{"item_id": f"I{dice.randrange(10**6)}", "size": 30 + n, "left": n} for n in range(22)]
        call(talk, "get_sizes", {"name": noun}, json.dumps(sizes))
        offers = "\n".join(
            f"- Option {n + 1}: size {one['size']}, as {one['item_id']}" for n, one in enumerate(sizes[8:12])
        )
        talk.reply(f"I am sorry to hear it, and I will gladly help. These are larger:\n{offers}\nWhich will you have?")
        talk.user("Option 3, please.")
        call(
            talk,
            "get_policy",
            {"topic": f"exchange {number}"},
            " ".join(dice.choice(MUSINGS[:3]).format(n) for n in NOUNS * 3),
        )
        talk.reply("That can be exchanged for free. May I go ahead?").user("Yes.")
        due = calls_in(talk) + 1
        needs += [
            Need(f"{key} {number}", [one["item_id"]], due, due) for key, one in (("old", items[0]), ("new", sizes[10]))
        ]
        swap = {"order_id": order["order_id"], "item": items[0]["item_id"], "new": sizes[10]["item_id"], "pay": card}
        call(talk, "exchange", swap, json.dumps(order | {"status": "exchanged"}))
        needs.append(
            Need(
                f"done {number}",
                [[f"exchange order_id={order['order_id']}"], f"order_id {order['order_id']} item"],
                due + 1,
            )
        )
    return talk.reply("That is all of them."), needs


def replayed(run, window, tmp_path):
    """The shares of needs and edit texts that were lost, and the cost of a call."""
    lost_needs = needs = lost_edits = edits = cost = calls = 0
    for seed in range(3):
        talk, labels = run(seed)
        (path := tmp_path / "run.json").write_text(json.dumps(talk.request(model="gpt-5.6")), encoding="utf-8")
        (conversation,) = conversations.read_conversations(path)
        with Engine(window=window, store="memory://", shares={"recall": 0}) as engine:
            fitted = [engine.fit(request, session="s") for request in conversation.requests()]
        assert "Earlier messages" in words(fitted[-1].request)
        found = losses(conversation, [one.request for one in fitted], labels)
        lost_needs, needs = lost_needs + len(found.lost_needs), needs + found.needs
        lost_edits, edits = lost_edits + len(found.lost_edits), edits + found.edits
        cost, calls = cost + sum(one.report.cost_units for one in fitted), calls + len(fitted)
    return lost_needs / needs, lost_edits / max(edits, 1), cost / calls


BOUNDS = {(debugging, 4_000): (0.02, 0.25, 920), (exchanging, 2_200): (0.05, 0, 725)}


def is_as_good(tmp_path):
    figures = ((replayed(*case, tmp_path), bounds) for case, bounds in BOUNDS.items())
    return all(figure <= bound for found, bounds in figures for figure, bound in zip(found, bounds, strict=True))


def test_quality_holds(tmp_path):
    assert is_as_good(tmp_path), [replayed(*case, tmp_path) for case in BOUNDS]


@pytest.mark.parametrize("name", ["SENTENCE", "FAILURE", "EDITED_SHARE", "ACTIONS_SHARE", "ADDITION", "FREQUENT"])
def test_the_replay_notices_a_number_that_is_turned_off(name, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, name, 0)
    assert not is_as_good(tmp_path)
