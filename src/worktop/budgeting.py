"""The budget step: a call's window, the tools that it shows, and the room that they leave for the history."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from worktop import tokens
from worktop.cache import Cache
from worktop.context.budget import budget
from worktop.context.history import latest_request
from worktop.context.inputs import PlanInput
from worktop.context.needs import Gathered
from worktop.formats import Format
from worktop.log.billing import last_cache_state
from worktop.log.calibrations import Calibrations
from worktop.log.log import Log
from worktop.log.match import Match
from worktop.log.prefix import Blob, PrefixCache, RequestPrefix
from worktop.log.records import Added, Choice, RequestConfig
from worktop.retrieval.ready import definitions
from worktop.retrieval.tools import Toolbox
from worktop.settings import Settings
from worktop.stores import Key

CROWDING_SHARE = 0.75
"""Of the room. Tools that take more than this crowd out the history, and some are chosen."""
CHOSEN_SHARE = 0.5
"""What those then take at most."""
_ALTERNATING_MODELS = re.compile(r"(?i)gemma|m[ia]\w*[sx]tral|(?:code|dev|pix)stral")


class FitCall(NamedTuple):
    """The arguments of `Engine.fit`, checked."""

    request: Mapping[str, Any]
    fmt: Format
    model: str
    key: Key
    window: int | None
    notes: Sequence[str]
    instructions: str | None
    workflow: str | None
    add_tools: Sequence[str] = ()
    drop_reasoning: bool = False


class Budgeted(NamedTuple):
    call: FitCall
    """With any ready tools added to its request."""
    catalogue: Blob
    """The tools of that request."""
    prefix: RequestPrefix
    """With only those that are shown."""
    config: RequestConfig
    inputs: PlanInput


class Budgeter:
    def __init__(self, settings: Settings, has_compactor: bool, shaped_tools: Set[str]) -> None:
        self._settings, self._has_compactor, self._shaped_tools = settings, has_compactor, shaped_tools
        self._counters = Cache[tuple[str, str], tokens.Counter](64)
        self.prefixes = PrefixCache(settings.cache_mb * 2**20 // 4)
        self.calibrations = Calibrations()

    def _counter(self, model: str, fmt: Format) -> tokens.Counter:
        counter = self._counters.get((model, fmt.api))
        if counter is None:
            counter = tokens.Counter(model, fmt.api, self._settings.tokenizer)
            self._counters.put((model, fmt.api), counter)
        return counter

    def budget(
        self, call: FitCall, own: RequestPrefix, added: tuple[str, ...], log: Log, found: Match, gathered: Gathered
    ) -> Budgeted:
        """`added` names the ready tools that join the request's `own`."""
        call, prefix = self._with_tools(call, own, added)
        catalogue = prefix.tools
        settings, fmt, last = self._settings, call.fmt, found.base.config if found.base else None
        model, counter = tokens.model_facts(call.model), self._counter(call.model, fmt)
        if call.drop_reasoning:  # the provider binds it, whatever the model's name suggests
            model = dataclasses.replace(model, binds_reasoning=True)
        counted_by = f"{call.model} {os.path.basename(settings.tokenizer or '')}".strip()
        calibration = self.calibrations.get(log, last, counted_by)
        allowed = budget(call.request, settings, call.window, model, counter.error, calibration, found.time)
        system, tools = prefix.system_tokens(fmt, counter, counted_by), prefix.tools_tokens(counter, counted_by)
        toolbox = Toolbox.of(prefix.tools)
        recall_tool = "recall" if "recall" in toolbox.ready else None
        inputs = PlanInput(
            entries=found.entries,
            fmt=fmt,
            model=model,
            counter=counter,
            counter_name=counted_by,
            settings=settings,
            room=allowed.limit - system,
            fixed_tokens=0,
            now=found.time,
            gathered=gathered,
            pins=log.pins,
            recall_tool=recall_tool,
            summaries=log.summaries,
            has_compactor=self._has_compactor,
            shaped_tools=self._shaped_tools,
            cache=last_cache_state(log, found),
        )
        if found.base and found.shared == len(found.base.entries):
            inputs.counted = found.shared, found.base.tokens

        choice = None
        if names := self._choose_tools(call, prefix, toolbox, inputs, tools, found):
            choice = Choice(names, prefix.tools.hash, len(toolbox.places), tools)
            prefix = self.prefixes.narrowed(prefix, toolbox.shown(names), last)
            tools = prefix.tools_tokens(counter, counted_by)
        inputs.room, inputs.fixed_tokens = allowed.room(system, tools), system + tools

        alternate = settings.alternate_roles
        if alternate is None:
            alternate = bool(_ALTERNATING_MODELS.search(call.model))
        config = RequestConfig(
            api=fmt.api,
            model=call.model,
            counted_by=counted_by,
            system=prefix.system.hash,
            tools=prefix.tools.hash,
            options=prefix.options.hash,
            system_tokens=system,
            tools_tokens=tools,
            window=allowed.window,
            reserve=allowed.reserve,
            margin=allowed.margin,
            calibration=calibration,
            alternate=alternate and fmt.routed,
            markers=settings.cache_markers and model.cache_marker in fmt.cache_markers,
            choice=choice,
            added=Added(added, own.tools.hash, own.tools_tokens(counter, counted_by)) if added else None,
        )
        return Budgeted(call, catalogue, prefix, config, inputs)

    def _with_tools(
        self, call: FitCall, prefix: RequestPrefix, names: tuple[str, ...]
    ) -> tuple[FitCall, RequestPrefix]:
        if not names:
            return call, prefix
        more = definitions(names, call.fmt)
        request = {**call.request, "tools": [*(call.request.get("tools") or ()), *more]}
        return call._replace(request=request), self.prefixes.extended(prefix, more, (call.fmt.api, names))

    def _choose_tools(
        self,
        call: FitCall,
        prefix: RequestPrefix,
        toolbox: Toolbox,
        inputs: PlanInput,
        all_tokens: int,
        found: Match,
    ) -> list[str]:
        """Empty to show them all. `inputs.room` does not yet allow for tools, and `all_tokens` is what they take."""
        last, limit = found.base.config if found.base else None, toolbox.limit(self._settings.max_tools)
        most, share = int(inputs.room * CROWDING_SHARE), int(inputs.room * CHOSEN_SHARE)
        crowded = all_tokens > most and all_tokens + inputs.history_tokens > inputs.room
        if not limit and not (crowded and len(toolbox.places) > 1 and inputs.room > 0):
            return []

        def fits(names: list[str]) -> bool:
            shown = self.prefixes.narrowed(prefix, toolbox.shown(names), last)
            return shown.tools_tokens(inputs.counter, inputs.counter_name) <= (most if limit else share)

        return toolbox.choose(
            inputs,
            spoke=(latest_request(found.entries) or 0) >= found.shared,
            tool_choice=call.request.get("tool_choice"),
            current=last.choice.names if last and last.choice else (),
            limit=limit or max(len(toolbox.places) * share // all_tokens, 1),
            fits=fits,
        )
