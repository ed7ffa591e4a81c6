"""What reported usage has taught about each model's counting. It is stored with a session's next call."""

from worktop.cache import Cache
from worktop.context.budget import Calibration
from worktop.log.log import Log
from worktop.log.records import RequestConfig
from worktop.tokens import names


class Calibrations:
    def __init__(self) -> None:
        self._by_tenant = Cache[tuple[str, str], Calibration](1024)

    def get(self, log: Log, last: RequestConfig | None, counted_by: str) -> Calibration:
        """The session's own, which suits its language, or else that of this caller's other sessions."""
        if log.calibration and log.calibration[0] == counted_by:
            return log.calibration[1]
        if last and last.counted_by == counted_by:
            return last.calibration
        return self._by_tenant.get((log.key.tenant, counted_by)) or Calibration()

    def observe(self, log: Log, config: RequestConfig, now: float, counted: int, reported: int) -> None:
        own, key = config.calibration, (log.key.tenant, config.counted_by)
        shared, name = self._by_tenant.get(key) or Calibration(), names.bare(config.model)
        if not (names.claude(name) or names.gpt(name)):
            own = own._replace(cutoff=own.cutoff.after(counted, reported, now, names.is_local(config.model)))
        if own.cutoff.found_at > config.calibration.cutoff.found_at:  # what the cut sizes taught is void
            own = shared = Calibration(cutoff=own.cutoff)
        elif own.cutoff.stalls <= config.calibration.cutoff.stalls:
            own, shared = own.after(counted, reported), shared.after(counted, reported)
        log.calibration = config.counted_by, own
        self._by_tenant.put(key, shared)
