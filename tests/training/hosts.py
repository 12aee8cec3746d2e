"""Hosts made of network namespaces, and torchrun on them."""

from __future__ import annotations

import contextlib
import shutil
import socket
import subprocess
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.support import environment

LINK = "link0"


@dataclass(frozen=True)
class Host:
    address: str
    namespace: str | None = None

    def ip(self, *arguments: str) -> None:
        subprocess.run(["ip", "-n", str(self.namespace), *arguments], check=True, capture_output=True)


def why_no_namespaces() -> str | None:
    if not shutil.which("ip"):
        return "`ip` is not installed"
    try:
        with two_hosts():
            return None
    except subprocess.CalledProcessError as error:
        return f"network namespaces cannot be made here: {error.stderr.decode().strip()}"


@contextlib.contextmanager
def two_hosts() -> Iterator[tuple[Host, Host]]:
    """They reach each other and nothing else."""
    first, second = (Host(f"10.77.0.{n}", f"specrunner-{uuid.uuid4().hex[:12]}") for n in (1, 2))
    with contextlib.ExitStack() as stack:
        for host in (first, second):
            subprocess.run(["ip", "netns", "add", host.namespace], check=True, capture_output=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", host.namespace], check=True)
        first.ip("link", "add", LINK, "type", "veth", "peer", "name", LINK, "netns", second.namespace)
        for host in (first, second):
            host.ip("address", "add", f"{host.address}/24", "dev", LINK)
            host.ip("link", "set", LINK, "up")
            host.ip("link", "set", "lo", "up")
        yield first, second


@pytest.fixture
def hosts() -> Iterator[tuple[Host, Host]]:
    if reason := why_no_namespaces():
        pytest.skip(reason)
    with two_hosts() as made:
        yield made


@pytest.fixture
def loopback() -> Iterator[Host]:
    """In a namespace where there can be one, since torchrun's store listens on every interface."""
    if why_no_namespaces():
        yield Host("127.0.0.1")
    else:
        with two_hosts() as (first, _):
            yield Host("127.0.0.1", first.namespace)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def torchrun(host: Host, folder: Path, flags: str, *arguments: str) -> Iterator[subprocess.Popen]:
    """Its output goes to `output.txt` in the folder."""
    inside = ["ip", "netns", "exec", host.namespace] if host.namespace else []
    command = [*inside, sys.executable, "-m", "torch.distributed.run", *flags.split()]
    with (folder / "output.txt").open("w") as output:
        agent = subprocess.Popen(
            [*command, "-m", "specrunner", "run", *arguments],
            cwd=folder,
            env=environment(OMP_NUM_THREADS="1"),
            stdout=output,
            stderr=output,
        )
    try:
        yield agent
    finally:
        if agent.poll() is None:
            for process in [*psutil.Process(agent.pid).children(recursive=True), agent]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        agent.wait()
