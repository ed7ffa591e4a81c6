"""Between plain and async code, in both directions."""

import asyncio
import contextvars
import inspect
import os
import selectors
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

Step = Callable[[Any], Coroutine[Any, Any, Any]]

MOST_THREADS = 4096
"""Threads start only when needed. A plain wrapper waits in one for others, so a small pool would deadlock."""

_own = threading.local()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS, "worktop-agent")


def _forget_threads() -> None:
    _pool.cache_clear()
    vars(_own).clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


class _Loop:
    """A thread's own loop. It outlasts a call, so that connections to the model do too."""

    def __init__(self) -> None:
        # A forked child shares an epoll, and would deafen its parent's loop by closing its own copy.
        forks = hasattr(os, "fork")
        self.loop = asyncio.SelectorEventLoop(selectors.PollSelector()) if forks else asyncio.new_event_loop()
        weakref.finalize(self, self.loop.close)


def run_sync[T](coroutine: Coroutine[Any, Any, T]) -> T:
    if asyncio._get_running_loop():
        elsewhere: Callable[[], T] = partial(run_sync, coroutine)
        return _pool().submit(contextvars.copy_context().run, elsewhere).result()
    own: _Loop = vars(_own).get("own") or vars(_own).setdefault("own", _Loop())
    task = own.loop.create_task(coroutine)
    try:
        return own.loop.run_until_complete(task)
    finally:
        if task.cancel():  # by Ctrl-C: let it give up its session
            own.loop.run_until_complete(asyncio.wait([task]))


def in_thread[T](function: Callable[..., T], *arguments: Any, **named: Any) -> Awaitable[T]:
    call = partial(contextvars.copy_context().run, function, *arguments, **named)
    return asyncio.get_running_loop().run_in_executor(_pool(), call)


async def blocking[T](function: Callable[..., T], *arguments: Any, **named: Any) -> T:
    """Make a short call to the engine. Under `run_sync` no one else shares the loop, so it needs no thread."""
    if (own := vars(_own).get("own")) and own.loop.is_running():
        return function(*arguments, **named)
    return await in_thread(function, *arguments, **named)


async def invoke(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Call a user's function. A plain one may block, so it gets a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **named)
    result = await in_thread(partial(function, *arguments, **named))
    return await result if inspect.isawaitable(result) else result


async def _wrap(wrapper: Callable[..., Any], proceed: Step, call: Any) -> Any:
    """Call a wrapper. A plain one gets a plain `proceed`."""
    if inspect.iscoroutinefunction(wrapper) or inspect.iscoroutinefunction(type(wrapper).__call__):
        return await wrapper(call, proceed)
    loop, started, over = asyncio.get_running_loop(), list[Future[Any]](), False

    def proceed_and_wait(call: Any) -> Any:
        if over:
            raise asyncio.CancelledError
        started.append(future := asyncio.run_coroutine_threadsafe(proceed(call), loop))
        return future.result()

    try:
        return await invoke(wrapper, call, proceed_and_wait)
    finally:
        over = True
        for future in started:
            future.cancel()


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
