"""worktop's own wording is in the conversation's language or in English, never a third."""

import pytest

from worktop import system_prompt


@pytest.mark.parametrize(
    ("text", "heading"),
    [
        ("请帮我查一下订单", "角色"),
        ("把 parse_config 里的错误处理改一下", "角色"),
        ("请给王喆订一间靠近スカイ塔的酒店，预算两千", "角色"),
        ("請幫我查一下訂單", "Role"),
        ("注文の状況を確認してください", "Role"),
        ("東京本社会議室予約", "Role"),
        ("大韓民國 憲法 제1조를 설명해 주세요", "Role"),
        ("Please translate the word 订单 for the label on this button", "Role"),
    ],
)
def test_only_simplified_chinese_gets_chinese_wording(text, heading):
    assert system_prompt(role=text, goal=text, constraints=text, output=text).startswith(f"# {heading}\n")
