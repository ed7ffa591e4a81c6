import pytest

from worktop.retrieval.tool_ranking import Catalogue, ToolChooser
from worktop.search.ranker import Ranker


@pytest.fixture
def listed():
    return [(f"report_{n}", "Prints a report.", {}) for n in range(200)] + [
        ("getWeather", "The forecast for a city.", None),
        ("cancel_order", "取消订单", {}),
        ("ship", "", {"properties": {"carrier": {"enum": ["DHL"]}, "description": {"description": "Parcel contents"}}}),
    ]


@pytest.fixture
def tools(listed):
    return Catalogue(listed, Ranker())


@pytest.mark.parametrize(
    ("query", "name"),
    [("weather?", "getWeather"), ("我要取消这个订单", "cancel_order"), ("by DHL", "ship"), ("a parcel", "ship")],
)
def test_found_by_name_description_or_schema(tools, query, name):
    chosen = ToolChooser(Ranker()).choose(tools, query, 3)
    assert (chosen[0], len(set(chosen))) == (name, 3)


def test_kept_tools_stay_even_past_the_limit(tools):
    chooser = ToolChooser(Ranker())
    assert chooser.choose(tools, "weather", 2, keep={"ship", "unknown"}) == ["ship", "getWeather"]
    assert chooser.choose(tools, "weather", 1, keep={"ship", "report_1"}) == ["report_1", "ship"]


def test_the_set_stays_while_it_serves(tools, listed):
    chooser, current = ToolChooser(Ranker()), ["report_9", "getWeather"]
    for query in "and the forecast for Oslo?", "yes please", "":
        assert chooser.choose(tools, query, 2, current=current) == current
    assert "cancel_order" in chooser.choose(tools, "cancel my order", 2, current=current)
    assert "ship" in chooser.choose(tools, "yes please", 2, current=current, keep={"ship"})
    assert "getWeather" not in chooser.choose(Catalogue(listed[:200], Ranker()), "yes please", 2, current=current)


def test_find_returns_only_what_matches(tools):
    chooser = ToolChooser(Ranker())
    assert (chooser.find(tools, "fedex"), chooser.find(tools, "DHL")) == ([], ["ship"])


def test_meaning_finds_a_tool(listed, embed):
    ranker = Ranker(None, embed)
    assert ToolChooser(ranker).choose(Catalogue(listed, ranker), "do I need an umbrella?", 1) == ["getWeather"]


@pytest.mark.parametrize(
    ("answer", "name", "warned"),
    [
        ('<think>[1]</think>```json\n["ship", "invented"]\n```', "ship", 0),
        ('["invented"]', "getWeather", 1),
        ("Error 500", "getWeather", 1),
    ],
)
def test_a_model_chooses_or_search_stands_in(tools, answer, name, warned):
    chosen = ToolChooser(Ranker(), lambda prompt: answer).choose(tools, "weather", 1)
    assert (chosen, len(chosen.warnings)) == ([name], warned)
