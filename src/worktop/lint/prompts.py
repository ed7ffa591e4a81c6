"""Rules for the system prompt, and for the rest of what is cached ahead of the history."""

import re
from collections.abc import Iterator

from worktop.lint.finding import Finding

LONGEST = 4_000  # tokens
LARGEST_SHARE = 0.25  # of the window
HARMLESS_SHARE = 0.05

# A part counts as there at any sign of it: a false alarm costs more than a miss.
_PARTS = {
    "role": r"\b(you are|you're|you will be|you (help|assist|work|act)|act(ing)? as|as an? \w+|role|persona)\b"
    r"|你是|您是|你将|作为|扮演|担任|角色|身份",
    "goal": r"\b(goals?|tasks?|job|objectives?|purpose|mission|help(s|ing)?|assist(s|ing)?|responsible|solve|answer|"
    r"handle|summari[sz]e|translate|extract|classify|review|write|generate)\b"
    r"|目标|任务|职责|负责|帮|协助|解答|回答|处理|解决|提供|翻译|总结|提取",
    "constraints": r"\b(never|not|don't|must|only|always|should|avoid|cannot|unless|refuse|rules?|constraints?|"
    r"policy)\b"
    r"|不[要得能可准许应]|禁止|严禁|必须|务必|只[能可回用根]|仅|避免|切勿|请勿|约束|限制|规则",
    "output format": r"\b(format(ted)?|output|json|xml|yaml|markdown|plain text|bullets?|tables?|sentences?|"
    r"paragraphs?|concise(ly)?|brief(ly)?|tone|style|respond|responses?|repl(y|ies)|answer (in|with|as))\b"
    r"|格式|输出|简洁|简短|简明|语气|风格|列表|表格|分点|字以内|句话|回复|用[中英]文",
}
_SIGNS = {part: re.compile(signs, re.IGNORECASE | re.ASCII) for part, signs in _PARTS.items()}

_DATE = (
    r"\d{4}[-/年]\d\d?[-/月]\d\d?|\d\d?/\d\d?/\d{4}"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? (\d\d?(st|nd|rd|th)?,? )?\d{4}"
)
_NOW = (
    r"(\b(today('s date)?|now|current[ _](date ?time|date|time|timestamp)( and time)?|timestamp)\b( is)?"
    r"|^\W*(date|time)(?=:)|今天|今日|现在|当前)(的?(日期|时间))?[是为]?"
)
_TIME = re.compile(
    rf"{_NOW}\W{{0,4}}([a-z]+day,? )?(\d\d? )?({_DATE}|\d\d?:\d\d(?![\d:]*\s*(-|to)\s*\d)|1\d{{9}})"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d*[1-9]",  # only a clock gives fractions of a second
    re.IGNORECASE | re.ASCII,
)
_USER = re.compile(
    r"(\b(user|customer|member|session|account)('s)?[ _]?(id|name|e-?mail|phone|address|tier|balance)"
    r"[\"']?( is\b|\s?[:=])"
    r"|\b(current user|logged[ -]in (user|as)|the (user|customer) is (named|called))( is\b|:)?"
    r"|\byou are (talking|speaking|chatting) (to|with)"
    r"|(当前)?(用户|客户|会员|旅客|会话)的?(ID|编号|姓名|名字?|手机号?|电话|邮箱|地址|等级|余额|身份证号?)\s?[是为:：]"
    r"|当前(用户|客户)[是为:：])"
    # Then a value: a word with a digit or an @, a capitalised name, or a short Chinese one.
    r"\s?[\"']?([\w.+#-]{0,40}[\d@]|(?-i:[A-Z][a-z]+)|[\u3400-\u9fff]{2,4}(?![\u3400-\u9fff]))",
    re.IGNORECASE | re.ASCII,
)
_EXAMPLE = re.compile(r"(?i)e\.g\.|example|such as|for instance|例如|比如|示例|如[:：]")


def check_prompt(prompt: str, tokens: int, window: int | None) -> Iterator[Finding]:
    share = tokens / window if window else None
    crowds = share is not None and share > LARGEST_SHARE
    if crowds or tokens > LONGEST:
        yield Finding(
            "prompt-length",
            "system prompt",
            f"It is {tokens:,} tokens" + ("." if share is None else f", {share:.0%} of the window."),
            "Keep the rules that apply to every turn. Move reference text to engine.knowledge.",
            "hint" if share is not None and share < HARMLESS_SHARE else "warning",
        )
    if missing := [part for part, signs in _SIGNS.items() if not signs.search(prompt)]:
        yield Finding(
            "prompt-parts",
            "system prompt",
            f"It states no {', no '.join(missing)}." if prompt.strip() else "There is none.",
            "Say who the model is, what it is for, what it must not do and how to answer. See worktop.system_prompt.",
        )


def check_prefix(where: str, text: str) -> Iterator[Finding]:
    if line := _line_of(_TIME, text):
        yield Finding(
            "prefix-time",
            f"{where}, line {line}",
            "It gives the current date or time. Each change loses the cache for the whole request.",
            "Put it at the end of the request, as fit(..., instructions=...) does.",
        )
    if line := _line_of(_USER, text):
        yield Finding(
            "prefix-user",
            f"{where}, line {line}",
            "It holds one user's data, so users cannot share the cached prefix.",
            "Give it beside the user's turn, with fit(..., notes=...) or engine.memory.",
        )


def _line_of(pattern: re.Pattern[str], text: str) -> int | None:
    for number, line in enumerate(text.split("\n"), 1):
        if (found := pattern.search(line)) and not _EXAMPLE.search(line[: found.start()][-60:]):
            return number
    return None
