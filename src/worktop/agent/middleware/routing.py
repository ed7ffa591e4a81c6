"""Choosing the model for a call, and another when one fails. Each `Model` brings its own window."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from worktop.agent import bridge
from worktop.agent.calls import AskModel, Middleware, ModelCall
from worktop.agent.models import Model, Reply, as_model
from worktop.agent.run import Run
from worktop.agent.run_view import RunView
from worktop.agent.tools import logger
from worktop.errors import InvalidInput, SessionBusy, SettingsError, StoreError
from worktop.text import clip, fenced

LONG_REQUEST = 600  # bytes: about 100 English words, or 200 Chinese characters

_COMPLEX = re.compile(
    r"(?i)\b(compar\w+|analy[sz]\w+|plan|design|debug|prove|trade-?offs?|step by step)\b|```"
    r"|比较|对比|分析|规划|方案|设计|权衡"
)
_REFERS_BACK = re.compile(
    r"(?i)\b(it|that|this|those|them|one|same|again|earlier|previous|last|yes|no|ok|and|what about)\b"
    r"|[它这那呢]|刚才|之前|上次|上面|继续|还是|第.个|好的|可以|确认"
)
_QUESTION = """Classify the user's request. Answer with one word.
simple: it stands alone and has a short answer.
multi_turn: it depends on what was said earlier.
complex: it needs planning, comparison or several steps.
"""


def by_rules(run: Run) -> str:
    if len(run.text.encode(errors="replace")) > LONG_REQUEST or _COMPLEX.search(run.text):
        return "complex"
    return "multi_turn" if run.messages and _REFERS_BACK.search(run.text) else "simple"


def route(
    *,
    simple: str | Model,
    multi_turn: str | Model,
    complex: str | Model,
    classifier: str | Model | Callable[[Run], Any] = by_rules,
) -> Middleware:
    """Class each request once, into `state["route"]`, and use that class's model for the whole run.

    `classifier` is a function that returns the class's name, or a small model. If the model fails, the rules decide.
    """
    models = {"simple": as_model(simple), "multi_turn": as_model(multi_turn), "complex": as_model(complex)}
    judge = classifier if callable(classifier) else as_model(classifier)

    async def before_run(run: Run) -> None:
        if run.input is not None:
            kind = await (_ask(judge, run) if isinstance(judge, Model) else bridge.invoke(judge, run))
            if kind not in models:
                raise SettingsError(f"route: the classifier returned {kind!r}, not one of {', '.join(models)}.")
            run.update(route=kind)

    return replace(_choosing(lambda run: models.get(run.state.get("route"))), before_run=before_run)


async def _ask(model: Model, run: Run) -> str:
    try:
        answer = await run.ask(model, _QUESTION + fenced(clip(run.text, 2000), "the user"))
    except Exception as error:
        logger.warning("The classifier failed, so the rules decide: %r", error)
        return by_rules(run)
    named = re.findall("simple|multi_turn|complex", re.sub("[- ]", "_", answer.lower()))
    return named[-1] if named else by_rules(run)


def model_by_tier(models: Mapping[str, str | Model], key: str = "tier") -> Middleware:
    """By this request's `context[key]`. Other tiers keep the model that they had."""
    known = {tier: as_model(model) for tier, model in models.items()}
    return _choosing(lambda run: known.get(run.context.get(key)))


def model_by_length(model: str | Model, *, messages: int = 100, characters: int = 20_000) -> Middleware:
    """A larger model once the conversation has more than `messages`, or the request more than `characters`."""
    larger = as_model(model)
    return _choosing(lambda run: larger if len(run.messages) > messages or len(run.text) > characters else None)


def _choosing(choose: Callable[[RunView], Model | None]) -> Middleware:
    async def wrap_model(call: ModelCall, proceed: AskModel) -> Reply:
        return await proceed(call.replace(model=choose(call.run) or call.model))

    return Middleware(wrap_model=wrap_model)


def fallback(*models: str | Model) -> Middleware:
    """Try these in turn when a call fails, after the SDK's own retries. The last one's error is raised."""
    others = [as_model(model) for model in models]

    async def wrap_model(call: ModelCall, proceed: AskModel) -> Reply:
        for other in others:
            try:
                return await proceed(call)
            except InvalidInput, SessionBusy, SettingsError, StoreError:  # no model is to blame
                raise
            except Exception as error:
                logger.warning("%s failed, so %s is tried: %r", call.model, other, error)
                call = call.replace(model=other)
        return await proceed(call)

    return Middleware(wrap_model=wrap_model)
