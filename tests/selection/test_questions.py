import pytest

from worktop.selection.questions import is_question


@pytest.mark.parametrize(
    "text",
    [
        "Where did we park?",
        "and what was the code for v1.2 again",
        "Thanks. Remind me which hotel I picked for the second night.",
        "我们把车停在哪了",
        "好的。上次说的那家店还开着吗",
    ],
)
def test_a_question(text):
    assert is_question(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "What a day!",
        "I went hiking all weekend and my legs still hurt. And you?",
        "我周末去爬山了，腿到现在还疼。你呢？",
        "Why does this fail?\n" + "Why not?\n" * 500,
    ],
)
def test_not_a_question(text):
    assert not is_question(text)
