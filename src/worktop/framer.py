"""What surrounds a call's history: its budget, the tools that it shows, and the room that they leave."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from worktop import tokens
from worktop.cache import Cache
from worktop.log.calibrations import Calibrations
from worktop.log.log import Log
from worktop.log.match import Match
from worktop.log.prefix import PrefixCache, RequestPrefix
from worktop.log.records import Choice, Frame
from worktop.selection.services import Services
from worktop.selection.tools import Toolbox
from worktop.stores import Key
from worktop.window.budget import budget
from worktop.window.history import latest_request
from worktop.window.scene import Scene
from worktop.wire import Wire

CROWDING_SHARE = 0.75
"""Of the room. Tools that take more than this crowd out the history, and some are chosen."""
CHOSEN_SHARE = 0.5
"""What those then take at most."""
_ALTERNATING_MODELS = re.compile(r"(?i)gemma|m[ia]\w*[sx]tral|(?:code|dev|pix)stral")


class FitCall(NamedTuple):
    """The arguments of `Engine.fit`, checked."""

    request: Mapping[str, Any]
    wire: Wire
    model: str
    key: Key
    window: int | None
    notes: Sequence[str]
    instructions: str | None
    workflow: str | None
    add_tools: Sequence[str] = ()


class Framer:
    def __init__(self, services: Services) -> None:
        self._services, self._settings = services, services.settings
        self._counters = Cache[tuple[str, str], tokens.Counter](64)
        self.prefixes = PrefixCache(services.settings.cache_mb * 2**20 // 4)
        self.calibrations = Calibrations()

    def counter(self, model: str, wire: Wire) -> tokens.Counter:
        counter = self._counters.get((model, wire.api))
        if counter is None:
            counter = tokens.Counter(model, wire.api, self._settings.tokenizer)
            self._counters.put((model, wire.api), counter)
        return counter

    def set_scene(
        self, call: FitCall, prefix: RequestPrefix, log: Log, found: Match, remarks: list[str]
    ) -> tuple[RequestPrefix, Frame, Scene]:
        """The budget, the tools to show, and the room that they leave."""
        settings, wire, last = self._settings, call.wire, found.base.frame if found.base else None
        model, counter = tokens.model_facts(call.model), self.counter(call.model, wire)
        counted_by = f"{call.model} {os.path.basename(settings.tokenizer or '')}".strip()
        calibration = self.calibrations.get(log, last, counted_by)
        allowed = budget(call.request, settings, call.window, model, counter.error, calibration)
        system, tools = prefix.system_tokens(wire, counter, counted_by), prefix.tools_tokens(counter, counted_by)
        toolbox = Toolbox.of(prefix.tools)
        reader = "recall" if "recall" in toolbox.ready else None
        room = allowed.limit - system
        scene = Scene(found.entries, wire, model, counter, counted_by, settings, room, 0, found.time, log.pins, reader)
        scene.summaries = log.summaries
        if found.base and found.shared == len(found.base.entries):
            scene.counted = found.shared, found.base.tokens

        choice = None
        if names := self._choose_tools(call, prefix, toolbox, scene, tools, found, remarks):
            choice = Choice(names, prefix.tools.hash, len(toolbox.places), tools)
            prefix = self.prefixes.narrowed(prefix, toolbox.shown(names), last)
            tools = prefix.tools_tokens(counter, counted_by)
        scene.room, scene.fixed_tokens = allowed.room(system, tools), system + tools

        alternate = settings.alternate_roles
        if alternate is None:
            alternate = bool(_ALTERNATING_MODELS.search(call.model))
        frame = Frame(
            api=wire.api,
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
            alternate=alternate and wire.routed,
            markers=settings.cache_markers and model.cache_marker in wire.cache_markers,
            choice=choice,
        )
        return prefix, frame, scene

    def _choose_tools(
        self,
        call: FitCall,
        prefix: RequestPrefix,
        toolbox: Toolbox,
        scene: Scene,
        all_tokens: int,
        found: Match,
        remarks: list[str],
    ) -> list[str]:
        """Empty to show them all. `scene.room` does not yet allow for tools, and `all_tokens` is what they take."""
        last, limit = found.base.frame if found.base else None, toolbox.limit(self._settings.max_tools)
        most, share = int(scene.room * CROWDING_SHARE), int(scene.room * CHOSEN_SHARE)
        crowded = all_tokens > most and all_tokens + scene.history_tokens > scene.room
        if not limit and not (crowded and len(toolbox.places) > 1 and scene.room > 0):
            return []

        def fits(names: list[str]) -> bool:
            shown = self.prefixes.narrowed(prefix, toolbox.shown(names), last)
            return shown.tools_tokens(scene.counter, scene.counter_name) <= (most if limit else share)

        return toolbox.choose(
            self._services,
            found.entries,
            spoke=(latest_request(found.entries) or 0) >= found.shared,
            tool_choice=call.request.get("tool_choice"),
            current=last.choice.names if last and last.choice else (),
            limit=limit or max(len(toolbox.places) * share // all_tokens, 1),
            fits=fits,
            remarks=remarks,
        )
