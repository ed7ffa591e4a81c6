"""An agent as a web API: chat, approvals, history and deletion."""

import asyncio
import json
import logging
import re
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Annotated, Any, Literal

from anyio import to_thread
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response, StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field

from worktop.agent import Agent, Approval, Decision, Event, Result
from worktop.errors import DoesNotFit, InvalidInput, NotFound, SessionBusy, StoreUnavailable, WorktopError
from worktop.server.asgi import HTTPError
from worktop.server.guard import Guard, credential
from worktop.server.identity import Identity, Verifier
from worktop.text import well_formed

_SESSION_ID = re.compile(r"s_[0-9a-f]{32}")
_STATUSES = {NotFound: 404, SessionBusy: 409, DoesNotFit: 413, InvalidInput: 400}
_STREAMS: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}

Context = Callable[[Identity | None], Mapping[str, Any]]
MayApprove = Callable[[Identity | None, Approval], bool]

logger = logging.getLogger("worktop.agent")


class ChatRequest(BaseModel, extra="forbid"):
    message: str = Field(min_length=1)
    session: str | None = Field(None, description="From an earlier answer. Leave it out to start a session.")
    stream: bool = False


class DecisionBody(BaseModel, extra="forbid"):
    action: Literal["approve", "edit", "reject"]
    arguments: dict[str, Any] | None = None
    reason: str = ""


class DecisionsRequest(BaseModel, extra="forbid"):
    decisions: dict[str, DecisionBody] = Field({}, description="By approval id. With none, an interrupted run goes on.")
    stream: bool = False


class ChatResponse(BaseModel):
    session: str
    text: str
    output: Any = None
    approvals: list[Approval] = Field(description="If there are any, the run is paused.")


class HistoryItem(BaseModel):
    role: str
    text: str


def agent_app(agent: Agent, *, context: Context | None = None, may_approve: MayApprove | None = None) -> FastAPI:
    """`agent_router` behind all of the access checks, with OpenAPI docs at /docs."""
    app = FastAPI(title="worktop agent", redoc_url=None)
    app.include_router(agent_router(agent, context=context, may_approve=may_approve))
    app.add_middleware(Guard, access=agent.engine.settings.access, public=("/docs", "/openapi.json"))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        """FastAPI's own answer repeats the input, which may be huge or impossible to encode."""
        problems = [
            {"loc": list(map(str, one["loc"])), "msg": one["msg"], "type": one["type"]} for one in error.errors()
        ]
        return Response(json.dumps({"detail": problems}), 422, media_type="application/json")

    return app


def agent_router(agent: Agent, *, context: Context | None = None, may_approve: MayApprove | None = None) -> APIRouter:
    """Routes for an app of your own. They verify tokens by the engine's `access` settings.

    A run's context has the token's `role` and `tier`, and whatever `context(identity)` adds. A session's user can
    reject a waiting call, but approve or edit it only if `may_approve(identity, approval)` says so.
    """
    router, engine, access = APIRouter(), agent.engine, agent.engine.settings.access
    verifier = Verifier(access) if access.checks_tokens else None
    running = set[asyncio.Task[None]]()

    async def identify(
        request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]
    ) -> Identity | None:
        identity: Identity | None = getattr(request.state, "identity", None)
        try:
            return identity or (await verifier.identify(credential(request.scope)) if verifier else None)
        except HTTPError as error:
            raise HTTPException(error.status, str(error), {"www-authenticate": "Bearer"}) from None

    Identified = Annotated[Identity | None, Depends(identify)]

    async def owned(session: str, caller: Identified) -> str:
        """Another user's session is as absent as one that never was."""
        if _SESSION_ID.fullmatch(session):
            try:
                if await to_thread.run_sync(engine.session(session, user=_user(caller)).exists):
                    return session
            except Exception as error:
                raise _http_error(error, session) from None
        raise HTTPException(404, "There is no such session.")

    Owned = Annotated[str, Depends(owned)]

    async def answer(session: str, caller: Identity | None, stream: bool, **asked: Any) -> Response:
        verified = {"role": caller and caller.role, "tier": caller and caller.tier}
        given = {**(await to_thread.run_sync(context, caller) if context else {})}
        given |= {key: value for key, value in verified.items() if value or key not in given}
        asked |= {"session": session, "user": _user(caller), "context": given}
        headers = {"x-session-id": session, "cache-control": "no-store"}
        try:
            if not stream:
                result = await (agent.run if "input" in asked else agent.resume)(**asked)
                return JSONResponse(_answer(result), headers=headers)
            events = _detached(agent.stream(**asked), running)
            first = await anext(events)  # so that a failure at the start has a status of its own
        except Exception as error:
            raise _http_error(error, session) from None
        return StreamingResponse(_sse(first, events, session), media_type="text/event-stream", headers=headers)

    def check_approver(session: str, caller: Identity | None, decisions: Mapping[str, Decision]) -> None:
        for approval in agent.approvals(session, user=_user(caller)):
            runs = approval.id in decisions and decisions[approval.id].action != "reject"
            if runs and not (may_approve and may_approve(caller, approval)):
                raise HTTPException(403, f"You may not approve this call to {approval.tool} (see may_approve).")

    @router.post("/chat", response_model=ChatResponse, responses=_STREAMS)
    async def chat(body: ChatRequest, caller: Identified) -> Response:
        """Send a message. With `stream`, the events are text, reset, tool_call, tool_result, and done or error."""
        session = f"s_{secrets.token_hex(16)}" if body.session is None else await owned(body.session, caller)
        return await answer(session, caller, body.stream, input=body.message)

    @router.get("/sessions/{session}/approvals")
    def approvals(session: Owned, caller: Identified) -> list[Approval]:
        """The tool calls that wait for a decision."""
        return agent.approvals(session, user=_user(caller))

    @router.post("/sessions/{session}/approvals", response_model=ChatResponse, responses=_STREAMS)
    async def decide(session: Owned, body: DecisionsRequest, caller: Identified) -> Response:
        """Approve, edit or reject calls, and go on with the run."""
        try:
            decisions = {id: Decision(**dict(one)) for id, one in body.decisions.items()}
            await to_thread.run_sync(check_approver, session, caller, decisions)
        except WorktopError as error:
            raise _http_error(error, session) from None
        return await answer(session, caller, body.stream, decisions=decisions)

    @router.get("/sessions/{session}/messages")
    def history(session: Owned, caller: Identified) -> list[HistoryItem]:
        """What the user and the agent said, without the prompt or the tools' results."""
        views = engine.session(session, user=_user(caller)).views()
        return [
            HistoryItem(role=v.role, text=well_formed(v.text))
            for v in views
            if v.text and v.role in ("user", "assistant")
        ]

    @router.delete("/sessions/{session}", status_code=204)
    def delete(session: str, caller: Identified) -> None:
        """Erase the session with its state and approvals. After a 503, repeat this until the answer is 204 or 404."""
        try:
            found = _SESSION_ID.fullmatch(session) and engine.session(session, user=_user(caller)).delete()
        except Exception as error:
            raise _http_error(error, session) from None
        if not found:
            raise HTTPException(404, "There is no such session.")

    return router


def _user(caller: Identity | None) -> str | None:
    return caller.user if caller else None


def _answer(result: Result) -> dict[str, Any]:
    text, approvals = well_formed(result.text), list(result.approvals)
    return ChatResponse(session=result.session, text=text, output=result.output, approvals=approvals).model_dump(
        mode="json"
    )


def _http_error(error: Exception, session: str) -> HTTPException:
    """A provider's or a store's own words may name keys and hosts, so they go only to the log."""
    headers = {"x-session-id": session}
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return HTTPException(status, well_formed(str(error)), headers)
    logger.error("A run failed.", exc_info=error)
    if isinstance(error, StoreUnavailable):
        return HTTPException(503, "The store is not available. Try again.", headers | {"retry-after": "1"})
    return HTTPException(502, "The agent could not answer. The server's log has the cause.", headers)


async def _detached(events: AsyncIterator[Event], running: set[asyncio.Task[None]]) -> AsyncIterator[Event]:
    """The run goes on to its end if the client leaves, so that no tool is cut off halfway."""
    queue = asyncio.Queue[Event | Exception | None]()

    async def pump() -> None:
        try:
            async for event in events:
                queue.put_nowait(event)
        except Exception as error:
            queue.put_nowait(error)
        finally:
            queue.put_nowait(None)

    running.add(task := asyncio.create_task(pump()))
    task.add_done_callback(running.discard)
    while event := await queue.get():
        if isinstance(event, Exception):
            raise event
        yield event


async def _sse(first: Event, rest: AsyncIterator[Event], session: str) -> AsyncIterator[str]:
    try:
        yield _encoded(first)
        async for event in rest:
            yield _encoded(event)
    except Exception as error:
        failure = _http_error(error, session)
        yield f"event: error\ndata: {json.dumps({'status': failure.status_code, 'detail': failure.detail})}\n\n"


def _encoded(event: Event) -> str:
    """Of a tool, the client learns only the name."""
    data = _answer(event.result) if event.result else {"tool": event.call.name} if event.call else {"text": event.text}
    return f"event: {event.kind}\ndata: {json.dumps(data)}\n\n"
