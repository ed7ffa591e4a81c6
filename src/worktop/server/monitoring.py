"""What the gateway says about its work: a log line and metrics for each request, and its report by id."""

import collections
import logging
import os
import secrets
import time
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from worktop.cache import Cache
from worktop.engine import Engine
from worktop.errors import NotFound
from worktop.formats import FORMATS, Json
from worktop.report import Report
from worktop.server.call import Caller
from worktop.server.identity import Identity
from worktop.stores import Key

REPORT_HEADER = b"x-worktop-report"
SHARED_METRICS = "PROMETHEUS_MULTIPROC_DIR"
RECENT_BYTES = 4 * 2**20

logger = logging.getLogger("worktop.gateway")


@dataclass(slots=True)
class RequestLog:
    """One request of a client. It holds no message text and no credential."""

    api: str | None
    """None for the routes that pass through."""
    identity: Identity | None
    started: float = field(default_factory=time.perf_counter)
    id: str = ""
    owner: Key | None = None
    model: str = ""
    status: int = 499
    """Stays 499 if the client leaves before any answer."""
    error: str | None = None
    fit_seconds: float = 0
    reports: list[Report] = field(default_factory=list)
    usage: collections.Counter[str] = field(default_factory=collections.Counter)
    """As the provider reported it, summed over the rounds."""
    remarks: list[str] = field(default_factory=list)

    def add_usage(self, usage: object) -> None:
        if self.api and isinstance(usage, dict):
            counts = FORMATS[self.api].usage(usage)
            self.usage["input"] += counts.input or 0
            self.usage["cached"] += counts.cached
            if counts.written:
                self.usage["written"] += counts.written
            self.usage["output"] += counts.output

    def totals(self) -> Json:
        """Sending everything would have taken one round, so the saving pays for the others."""
        first = self.reports[0]
        cost = None if first.price is None else sum(report.cost or 0 for report in self.reports)
        return {
            "rounds": len(self.reports),
            "tokens": sum(report.tokens for report in self.reports),
            "full_tokens": first.full_tokens,
            "cost": cost,
            "saving": None if cost is None else (first.full_cost or 0) - cost,
            "usage": dict(self.usage),
        }


def report_id(report: Report) -> str:
    """It names the stored call, so that any worker can explain it."""
    return f"{quote(report.session, safe='')}.{report.call}" if report.session else secrets.token_hex(12)


class Monitor:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._observe = engine, engine.settings.gateway.observe
        self._recent = Cache[tuple[str, str, str], bytes](RECENT_BYTES)
        registry = self._registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"worktop_{name}", meaning, labels, registry=registry)

        def seconds(name: str, meaning: str, *buckets: float) -> Histogram:
            return Histogram(f"worktop_{name}_seconds", meaning, buckets=buckets, registry=registry)

        self._requests = counter("requests", "Requests of clients", "api", "status")
        self._layers = counter("sent_tokens", "Input tokens after fitting", "layer")
        self._full = counter("full_tokens", "Input tokens before fitting")
        self._usage = counter(
            "reported_tokens", "Tokens by the provider's count; input includes cached and written", "kind"
        )
        self._cost = counter("cost_usd", "Input cost after fitting")
        self._rewrites = counter("rewrites", "Rewrites of a window")
        self._extra = counter("extra_rounds", "Further calls to the provider, for recall or after an overflow")
        self._saving = Gauge("worktop_saving_usd", "Input cost saved", registry=registry, multiprocess_mode="sum")
        self._latency = seconds("request", "From a request to its reply's end", 0.1, 0.3, 1, 3, 10, 30, 100, 300)
        self._fitting = seconds("fit", "Fitting and recall, in one request", 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)

    def close(self, request_log: RequestLog) -> None:
        took = time.perf_counter() - request_log.started
        self._requests.labels(request_log.api or "other", request_log.status).inc()
        totals = request_log.totals() if request_log.reports else {}
        if totals and request_log.owner:
            self._measure(request_log, totals, took)
            whole = self._explained(request_log.id, request_log.reports, request_log.remarks) | totals
            body = msgspec.json.encode(whole)
            self._recent.put((*request_log.owner[:2], unquote(request_log.id)), body, len(body) + 400)
        if logger.isEnabledFor(logging.INFO):
            logger.info(
                "%s %d", request_log.id, request_log.status, extra={"fields": self._line(request_log, took) | totals}
            )

    def report(self, id: str, caller: Caller) -> bytes:
        """From this worker's memory, or else from the store, which has the first round and no usage."""
        if recent := self._recent.get((*caller.key()[:2], id)):
            return recent
        session, _, call = id.rpartition(".")
        if not (session and call.isdecimal() and len(call) < 10):
            raise NotFound("There is no such report.")
        report = self._engine.session(session, user=caller.user, credential=caller.credential).report(int(call))
        return msgspec.json.encode(self._explained(report_id(report), [report], []))

    def metrics(self) -> bytes:
        if SHARED_METRICS not in os.environ:
            return generate_latest(self._registry)
        workers = CollectorRegistry()
        multiprocess.MultiProcessCollector(workers)  # type: ignore[no-untyped-call]
        return generate_latest(workers)

    def _explained(self, id: str, reports: list[Report], remarks: list[str]) -> Json:
        return {"id": id, "observed": self._observe, "reports": reports, "remarks": reports[0].remarks + remarks}

    def _measure(self, request_log: RequestLog, totals: Json, took: float) -> None:
        for report in request_log.reports:
            for layer, tokens in report.layers.items():
                if tokens:
                    self._layers.labels(layer).inc(tokens)
            if report.rewrite:
                self._rewrites.inc()
        for kind, tokens in request_log.usage.items():
            self._usage.labels(kind).inc(tokens)
        self._full.inc(totals["full_tokens"])
        self._extra.inc(totals["rounds"] - 1)
        self._cost.inc(totals["cost"] or 0)
        self._saving.inc(totals["saving"] or 0)
        self._latency.observe(took)
        self._fitting.observe(request_log.fit_seconds)

    def _line(self, request_log: RequestLog, took: float) -> Json:
        line = {
            "report": request_log.id,
            "api": request_log.api,
            "model": request_log.model,
            "status": request_log.status,
            "error": request_log.error,
            "tenant": request_log.owner and request_log.owner.tenant[:12],
            "user": request_log.owner and request_log.owner.user,
            "role": request_log.identity and request_log.identity.role,
            "tier": request_log.identity and request_log.identity.tier,
            "rewrite": next((report.rewrite for report in request_log.reports if report.rewrite), None),
            "observed": self._observe,
            "ms": round(took * 1000, 1),
            "fit_ms": round(request_log.fit_seconds * 1000, 1),
        }
        return {"event": "request"} | {name: value for name, value in line.items() if value}
