"""Between plain and async code, in both directions."""

import asyncio
import contextvars
import inspect
import os
import selectors
import threading
import weakref
from collections.abc import Callable, Collection, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from anyio import CancelScope, CapacityLimiter, to_thread
from anyio.from_thread import BlockingPortal

Step = Callable[[Any], Coroutine[Any, Any, Any]]

_thread = threading.local()


class _ThreadLoop:
    """A thread's own loop. It outlasts a call, so that connections to the model do too."""

    def __init__(self) -> None:
        # A forked child shares an epoll, and would deafen its parent's loop by closing its own copy.
        loop = asyncio.SelectorEventLoop(selectors.PollSelector()) if hasattr(os, "fork") else asyncio.new_event_loop()
        weakref.finalize(self, loop.close)
        self.pid, self.runner = os.getpid(), asyncio.Runner(loop_factory=lambda: loop)
        self.spare = ThreadPoolExecutor(1, "worktop-agent")  # for when this thread is running a loop already


def run_sync[T](coroutine: Coroutine[Any, Any, T]) -> T:
    if not hasattr(_thread, "loop") or _thread.loop.pid != os.getpid():
        _thread.loop = _ThreadLoop()
    own: _ThreadLoop = _thread.loop
    if asyncio._get_running_loop():
        elsewhere: Callable[[], T] = partial(run_sync, coroutine)
        return own.spare.submit(contextvars.copy_context().run, elsewhere).result()
    return own.runner.run(coroutine, context=contextvars.copy_context())


async def blocking[T](function: Callable[..., T], /, *arguments: Any, **named: Any) -> T:
    """Call a plain function on a thread. A wrapper waits in one for others, so a shared limit would deadlock."""
    call = partial(function, *arguments, **named)
    return await to_thread.run_sync(call, abandon_on_cancel=True, limiter=CapacityLimiter(1))


async def to_the_end(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Wait for tasks, however often the caller is cancelled meanwhile. The cancellation is raised afterwards."""
    cancelled = None
    with CancelScope(shield=True):  # or an anyio scope would cancel again on every turn of the loop
        while not all(task.done() for task in tasks):
            try:
                await asyncio.wait(tasks)
            except asyncio.CancelledError as error:
                cancelled = error
    if cancelled:
        raise cancelled


async def invoke(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Call a user's function, plain or async."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **named)
    result = await blocking(function, *arguments, **named)
    return await result if inspect.isawaitable(result) else result


async def _wrap(wrapper: Callable[..., Any], proceed: Step, call: Any) -> Any:
    """Call a wrapper. A plain one gets a plain `proceed`."""
    if inspect.iscoroutinefunction(wrapper) or inspect.iscoroutinefunction(type(wrapper).__call__):
        return await wrapper(call, proceed)
    async with BlockingPortal() as portal:
        try:
            return await invoke(wrapper, call, partial(portal.call, proceed))
        except Exception as error:  # the portal would put it in a group
            failure = error
        finally:
            await portal.stop(cancel_remaining=True)
    raise failure


def chain(wrappers: Sequence[Callable[..., Any]], innermost: Step, returns: type) -> Step:
    """`innermost` inside the wrappers, of which the first is the outermost."""
    for wrapper in reversed(wrappers):
        innermost = partial(_checked, wrapper, innermost, returns)
    return innermost


async def _checked(wrapper: Callable[..., Any], proceed: Step, returns: type, call: Any) -> Any:
    result = await _wrap(wrapper, proceed, call)
    result = await result if inspect.isawaitable(result) else result
    if not isinstance(result, returns):
        raise TypeError(
            f"The wrapper {getattr(wrapper, '__name__', wrapper)} must return a {returns.__name__}, such as "
            f"proceed(call), and returned {type(result).__name__}. Only hooks can jump."
        )
    return result
