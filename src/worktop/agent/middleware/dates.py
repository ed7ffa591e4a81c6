"""Today's date, read at every call."""

import time
from collections.abc import Callable
from datetime import datetime
from zoneinfo import ZoneInfo

from worktop.agent.calls import Middleware
from worktop.agent.middleware.prompts import dynamic_prompt
from worktop.agent.run import RunView


def current_date(
    zone: str | None = None, text: str = "Today is {:%A, %Y-%m-%d}.", clock: Callable[[], float] = time.time
) -> Middleware:
    """`zone` is a name such as "Asia/Shanghai"; by default, the machine's. `text` is formatted with the time."""
    place = ZoneInfo(zone) if zone else None

    async def write(run: RunView) -> str:
        return text.format(datetime.fromtimestamp(clock(), place))

    return dynamic_prompt(write)
