"""Rank 0's handle on a rank that one of its followers has forked."""

from __future__ import annotations

import asyncio
from typing import Any

from specrunner.execute.capture import Excerpt
from specrunner.execute.child import ChildDied
from specrunner.execute.torchrun.messages import Begun, News, Order, Refused, Stack
from specrunner.execute.torchrun.post import Post

_SECONDS_FOR_A_STACK = 1


class _Printed:
    def __init__(self) -> None:
        self.excerpt = Excerpt()

    def take(self) -> str:
        text, self.excerpt = str(self.excerpt), Excerpt()
        return text


class RemoteRank:
    def __init__(self, post: Post, rank: int) -> None:
        self.pid = 0
        self.stdout, self.stderr = _Printed(), _Printed()
        self._post = post
        self._rank = rank
        self._inbox: asyncio.Queue[Any] = asyncio.Queue()
        self._stacks: asyncio.Queue[str] = asyncio.Queue()

    def take(self, news: News) -> None:
        self.stdout.excerpt.add(news.stdout.encode())
        self.stderr.excerpt.add(news.stderr.encode())
        if isinstance(news.message, Stack):
            self._stacks.put_nowait(news.message.dump)
        else:
            self._inbox.put_nowait(news.message)

    async def begun(self) -> Begun | Refused:
        answer: Begun | Refused = await self._inbox.get()
        self.pid = answer.pid if isinstance(answer, Begun) else 0
        return answer

    async def send(self, message: object) -> None:
        self._post.send(self._rank, Order("send", message))

    async def receive(self) -> Any:
        if isinstance(message := await self._inbox.get(), ChildDied):
            raise message
        return message

    async def stack(self) -> str:
        """Nothing, when the host does not answer."""
        self._post.send(self._rank, Order("stack"))
        try:
            return await asyncio.wait_for(self._stacks.get(), _SECONDS_FOR_A_STACK)
        except TimeoutError:
            return ""

    def kill(self) -> None:
        self._post.send(self._rank, Order("kill"))
