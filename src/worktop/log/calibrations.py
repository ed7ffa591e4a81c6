"""What reported usage has taught about each model's counting. It is stored with a session's next call."""

from worktop.cache import Cache
from worktop.context.budget import Calibration
from worktop.log.log import Log
from worktop.log.records import RequestConfig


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

    def observe(self, log: Log, config: RequestConfig, counted: int, reported: int) -> None:
        log.calibration = config.counted_by, config.calibration.after(counted, reported)
        shared = self._by_tenant.get((log.key.tenant, config.counted_by)) or Calibration()
        self._by_tenant.put((log.key.tenant, config.counted_by), shared.after(counted, reported))
