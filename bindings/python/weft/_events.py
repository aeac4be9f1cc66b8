"""An agent's events, in asyncio. No thread is involved: the loop watches one descriptor."""

import asyncio
from collections.abc import Callable


from weft import _native
from weft._errors import BusyError, ClosedError


class Events:
    def __init__(self, agent: _native.Agent) -> None:
        self._agent = agent
        self._fd = agent.event_fd()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._next_turn: asyncio.Handle | None = None
        self._waiting: dict[asyncio.Future[None], Callable[[], bool]] = {}

    async def until(self, is_over: Callable[[], bool]) -> None:
        """Asks `is_over` after each of the agent's events."""
        if is_over():
            return
        loop = asyncio.get_running_loop()
        self._move_to(loop)
        future = loop.create_future()
        self._waiting[future] = is_over
        self._turn_soon()
        try:
            await future
        finally:
            self._waiting.pop(future, None)
            if not self._waiting and self._loop is loop:
                self._leave_loop()

    def _move_to(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._loop is loop:
            return
        if self._loop is not None and not self._loop.is_closed():
            raise BusyError("another event loop is waiting on this agent; use one at a time")
        self._waiting.clear()
        self._loop, self._next_turn = loop, None
        loop.add_reader(self._fd, self._turn)

    def _leave_loop(self) -> None:
        if self._next_turn is not None:
            self._next_turn.cancel()
        if self._loop is not None:
            self._loop.remove_reader(self._fd)
        self._loop = self._next_turn = None

    def _turn_soon(self) -> None:
        if self._next_turn is None and self._loop is not None:
            self._next_turn = self._loop.call_soon(self._turn)

    def _turn(self) -> None:
        if self._next_turn is not None:
            self._next_turn.cancel()
            self._next_turn = None
        try:
            may_sleep = self._agent.arm()
        except ClosedError:  # Every wait is about to end.
            may_sleep = False
        for future, is_over in self._waiting.items():
            if not future.done():
                _settle(future, is_over)
        if not may_sleep:
            self._turn_soon()


def _settle(future: "asyncio.Future[None]", is_over: Callable[[], bool]) -> None:
    try:
        if is_over():
            future.set_result(None)
    except Exception as error:
        future.set_exception(error)
