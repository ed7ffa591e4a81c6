import pytest

from worktop.retrieval.questions import awaits_answer, question_in


@pytest.mark.parametrize(
    ("before", "question"),
    [
        ("", "Where did we park?"),
        ("", "and what was the code for v1.2 again"),
        ("Thanks. ", "Remind me which hotel I picked."),
        ("What a day! ", "I need to know the gate number."),
        ("", "我们把车停在哪了"),
        ("好的。", "上次说的那家店还开着吗"),
        ("我周末去爬山了，腿到现在还疼。", ""),
        ("Why not?\n" * 500, ""),
    ],
)
def test_the_question_in_a_turn(before, question):
    assert question_in(before + question) == question


def test_a_reply_that_asks_for_something():
    assert all(map(awaits_answer, ["Which day?", "Please give me the date.", "请提供订单号。"]))
    assert not any(map(awaits_answer, ["It is booked.", "已经订好了。"]))
