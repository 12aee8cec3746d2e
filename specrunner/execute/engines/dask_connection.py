"""All that we ask of Dask: listing its workers, and calling a function on a chosen one."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import pickle
import uuid
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from specrunner.core.diagnostics import UsageError
from specrunner.execute.interface import EngineFailed

try:
    import distributed
    from distributed.comm.core import CommClosedError
except ImportError as error:
    raise UsageError(
        "--cluster needs Dask: install specrunner with its `cluster` extra, or `pip install distributed`."
    ) from error

_CONNECT_SECONDS = 8
_ANSWER_SECONDS = 60
_CLOSE_SECONDS = 5


class MachineLost(Exception):
    """A Dask worker went away during a call."""


class Connection:
    """A client of one Dask scheduler."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._client: Any = None
        self._call = _remote_call()

    async def connect(self) -> None:
        """Connects, unless it already has. Dask reads its TLS settings from its own configuration."""
        if self._client is not None:
            return
        # Its stacks for each broken connection would bury the one sentence that we have for them.
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS + 2):
                self._client = distributed.Client(
                    self.address,
                    asynchronous=True,
                    set_as_default=False,
                    direct_to_workers=False,
                    timeout=_CONNECT_SECONDS,
                )
                await self._client
        except Exception as error:
            await self.close()
            cause = str(error.__cause__ or error).rpartition(">: ")[2] or "it did not answer"
            raise EngineFailed(
                f"The Dask scheduler at {self.address} cannot be reached: {cause}\n"
                "Check the address, such as tcp://HOST:8786, that the scheduler runs, and any TLS settings."
            ) from error

    async def workers(self) -> dict[str, int]:
        """The number of threads of each, by address."""
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                return dict(await self._client.nthreads())
        except Exception as error:
            raise EngineFailed(f"The Dask scheduler at {self.address} was lost.") from error

    def ask_for_workers(self) -> Any:
        """A task that any worker may run. A cluster that scales with its load starts one for it."""
        return self._client.submit(int, pure=False)

    async def send(self, worker: str, value: object) -> Any:
        """Stores `value` on a worker, bypassing the scheduler's memory. Pass the result to `submit`."""
        with _losses():
            return await self._client.scatter(pickle.dumps(value), workers=[worker], hash=False)

    def submit(
        self, worker: str, function: Callable[..., Any], *arguments: object, pinned: bool = False
    ) -> Any:
        """Starts a call. The worker holds its result for as long as the returned future lives.

        A `pinned` result is an actor, which Dask neither spills to disk nor moves to another worker.
        """
        pickles = [each if isinstance(each, distributed.Future) else pickle.dumps(each) for each in arguments]
        key = f"specrunner-{function.__name__}-{uuid.uuid4().hex}"
        return self._client.submit(
            self._call,
            function.__module__,
            function.__name__,
            *pickles,
            key=key,
            workers=[worker],
            pure=False,
            actor=pinned,
        )

    async def wait(self, future: Any) -> None:
        """Waits for a call and raises its error, but leaves its result on the worker."""
        with _losses():
            if error := await future.exception():
                raise error

    async def result(self, future: Any) -> Any:
        """Waits for a call's result. Raises `MachineLost` if its worker goes away."""
        with _losses():
            # A cancelled `Client.gather` leaves a task behind, whose stack asyncio would print.
            return await future

    async def call_at_once(self, worker: str, function: Callable[..., Any], argument: object) -> None:
        """Calls a function without waiting for a free thread. A worker that has gone is no error."""
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_CLOSE_SECONDS):
                names = (function.__module__, function.__name__)
                await self._client.run(self._call, *names, pickle.dumps(argument), workers=[worker])

    async def close(self) -> None:
        """Disconnects."""
        client, self._client = self._client, None
        if client is not None:
            with contextlib.suppress(Exception):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await client.close()


@contextlib.contextmanager
def _losses() -> Iterator[None]:
    try:
        yield
    except (distributed.KilledWorker, distributed.CancelledError, CommClosedError) as error:
        raise MachineLost from error


def _remote_call() -> Callable[..., Coroutine[Any, Any, Any]]:
    # A nested function travels whole, and pickles as plain bytes, so the scheduler needs no specrunner.
    async def call(module: str, name: str, *pickles: bytes) -> Any:
        import importlib

        function = getattr(importlib.import_module(module), name)
        return await function(*map(pickle.loads, pickles))

    return call
