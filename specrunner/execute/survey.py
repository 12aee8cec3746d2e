"""What this machine offers a run, found by starting a real worker."""

from __future__ import annotations

import os
import platform
import sys
import time

from specrunner.execute.engine import EngineFailed
from specrunner.execute.local import LocalEngine
from specrunner.execute.options import EngineOptions, usable_cores
from specrunner.execute.servers import START_METHOD_VARIABLE, start_method
from specrunner.version import __version__

_START_METHODS = {
    "fork": "forked from a server that imports torch once",
    "spawn": "spawned, and each imports torch anew",
}


async def survey() -> tuple[dict[str, str], str | None]:
    """Facts by label, and why no worker can start, if that is so."""
    facts = {
        "specrunner": __version__,
        "python": f"{platform.python_version()} ({sys.executable})",
        "system": platform.platform(),
        "cores": f"{usable_cores()} usable, which is the default for -j",
        "workers": f"{_START_METHODS[start_method()]} ({START_METHOD_VARIABLE}={start_method()})",
    }
    started = time.monotonic()
    engine = LocalEngine(EngineOptions())
    try:
        machine = await engine.machine()
    except EngineFailed as error:
        return facts, str(error)
    finally:
        await engine.close()
    facts |= {"first worker": f"ready in {time.monotonic() - started:.1f} s", **machine.versions}
    facts["devices"] = engine.properties["devices"]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        facts["CUDA_VISIBLE_DEVICES"] = visible or "(empty, which hides every GPU)"
    facts["backends"] = ", ".join(machine.backends) or "none, so ddp, fsdp and bmuf cannot run"
    return facts, None
