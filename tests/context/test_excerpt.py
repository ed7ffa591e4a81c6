import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from worktop.context.lines import facts, segments
from worktop.context.results.excerpt import excerpt
from worktop.context.results.unwrap import readable
from worktop.tokens import Counter

count = Counter("gpt-4o", "openai-chat").text


def cut(text, limit=200, asked=""):
    shown = excerpt(text, limit, count, asked, "original: #1")
    assert count(shown) <= limit
    return shown


def rendered(text):
    return "\n".join(row.text for row in readable(text))


@given(st.text("ab \n。.;\\n", max_size=900))
def test_segments_join_up_to_the_text(text):
    assert "".join(segments(text)) == text and all(0 < len(segment) <= 202 for segment in segments(text))


def test_facts_are_what_cannot_be_guessed():
    line = "Please refund 12.50 for CA1831 on 2027-01-02 with get_fare or getFare，共三千元"
    assert facts(line) == {"12.50", "CA1831", "2027-01-02", "get_fare", "getFare", "三千元"}


def test_code_keeps_its_outline_and_what_was_asked():
    functions = [f"def step_{name}(x):\n" + "    x = x + 1\n" * 8 for name in "abcdefghijklmnop"]
    shown = cut("".join(functions).replace("step_k(x):\n", "step_k(x):\n    refund(x)\n"), 300, "where is the refund?")
    assert "def step_k(x):\n    refund(x)\n" in shown and shown.count("def ") > 8


@pytest.mark.parametrize(
    "trace",
    [
        "Traceback (most recent call last):\n"
        + "".join(f'  File "lib/m{at}.py", line {at}, in call\n    return inner()\n' for at in range(200))
        + '  File "app/pay.py", line 7, in charge\n    total / count\nZeroDivisionError: division by zero\n',
        "java.lang.RuntimeException: wrapped\n"
        + "".join(f"\tat lib.M{at}.call(M{at}.java:{at})\n" for at in range(200))
        + "Caused by: java.lang.ArithmeticException: division by zero\n\tat app.Pay.charge(app/pay.java:7)\n"
        + "".join(f"\tat lib.N{at}.call(N{at}.java:{at})\n" for at in range(200)),
    ],
    ids=["python", "java"],
)
def test_a_stack_trace_comes_down_to_its_cause(trace):
    assert "division by zero" in cut(trace, 120) and "app/pay." in cut(trace, 120)


def test_a_printout_is_unwrapped_down_to_its_records():
    inner = json.dumps([{"city": "杭州", "code": f"H{at}"} for at in range(9)], indent=2)
    printout = f"content=[Text(text={json.dumps({'body': inner})!r})] failed=False"
    shown = rendered(printout)
    assert shown.startswith("content=[Text(text=````\nbody: ```\n(9 rows): city|code\n杭州|H0\n")
    assert shown.endswith("杭州|H8\n```\n````\n)] failed=False")


@given(st.text(min_size=1), st.booleans())
def test_a_wrapped_text_comes_out_exactly(text, ascii_only):
    text = "first line\n" + "padding " * 15 + text
    assert f"\n{text}\n" in rendered(json.dumps({"body": text}, ensure_ascii=ascii_only))


def test_wrapped_json_may_follow_a_label():
    problems = json.dumps([{"path": f"field_{at}", "message": "Required"} for at in range(4)], indent=2)
    assert "Error:\n(4 rows): path|message\nfield_0|Required\n" in rendered(json.dumps({"text": f"Error: {problems}"}))


def test_code_and_prose_are_not_taken_for_printouts():
    long = "word " * 40
    for text in (f'print("{long}\\n")\nprint(2)', f'He said "{long}\\n" and left.', f'x={long * 3};y="{long}\\n"'):
        assert readable(text) is None


def test_groups_of_rows_make_one_table():
    trips = [[{"leg": "A1", "fare": 10}, {"leg": "A2", "fare": 20}], [{"leg": "B1", "fare": 5}]]
    assert rendered(json.dumps(trips)) == "(3 rows in 2 groups): group|leg|fare\n1|A1|10\n1|A2|20\n2|B1|5"


def test_cutting_a_huge_text_does_not_count_all_its_lines():
    text, counted = "".join(f"{number * 7919:x}" for number in range(150_000)), []
    shown = excerpt(text, 1_000, lambda part: counted.append(len(part)) or count(part), "", "original: #1")
    assert 800 < count(shown) <= 1_000
    assert sum(counted) < len(text) / 5
