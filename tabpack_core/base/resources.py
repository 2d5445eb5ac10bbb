"""The cores and memory that this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import joblib
import psutil

# A step holds Python's lock for about a sixteenth of its time. Beyond this many threads they would
# queue for it, so further cores go to the matmuls inside each pack.
_MAX_WORKERS = 16
# The addresses that a thread's stack, heap and BLAS buffers take, mostly without using them.
_RESERVED_BYTES = 110 * 2**20
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The limit, the usage, and the part of that which is only a cache.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


@dataclass(frozen=True)
class Hardware:
    """Where a fit runs. `memory` is the number of the host's bytes that it may draw on."""

    device: str
    has_bfloat16: bool
    cores: int
    memory: int
    device_memory: int | None = None
    """The same of a card, unless it shares the host's."""
    rate: float = 32.0
    """How many cores an accelerator stands for. A fit measures it, and a forecast assumes this."""

    @property
    def is_cpu(self) -> bool:
        return self.device == "cpu"

    @property
    def checkpoint_bytes(self) -> int:
        """The largest checkpoint that may wait on a card. A fit holds a few hundred at most."""
        return (self.device_memory or 0) // 4096

    @property
    def workers(self) -> int:
        """How many packs train at once."""
        return min(self.cores, _MAX_WORKERS) if self.is_cpu else 1


def free_memory() -> int:
    """Return the bytes that the machine, the container and this process's own limits all allow."""
    rooms, process = [psutil.virtual_memory().available, *_container_rooms()], psutil.Process()
    if hasattr(process, "rlimit"):
        used = process.memory_info()
        for kind, size in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                rooms.append(limit - size - _RESERVED_BYTES * count_cores(None))
    return max(int(min(rooms)), 0)


def _container_rooms() -> Iterator[int]:
    """Yield what is left under each limit of this process's control groups, in either version."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in _GROUP_FILES:
            limit, usage, cached = _GROUP_FILES[controller]
            for part in (Path(path), *Path(path).parents):
                folder = _GROUPS / controller / part.relative_to("/")
                with suppress(OSError, KeyError, ValueError):  # Not mounted, or with no limit.
                    room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield room + int(counts[cached])


def check_free_memory(needed: int, what: str) -> None:
    """Refuse an allocation that the system would grant, and later kill the process for."""
    if needed > (free := free_memory()):
        raise MemoryError(
            f"{what} needs {needed / 2**20:,.0f} MiB, but {free / 2**20:,.0f} MiB is free. Use "
            "fewer rows or columns."
        )


def count_cores(n_jobs: int | None) -> int:
    """`None` and -1 mean every core that this process may use, -2 all but one, and so on."""
    cores = int(joblib.cpu_count())  # It knows the affinity mask and a container's quota.
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, cores)
    # joblib and Ray give each of their workers its share in this way.
    threads = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    cores = min(cores, _physical_cores() or cores, (threads.isdecimal() and int(threads)) or cores)
    return max(1, cores + 1 + (n_jobs or -1))


@cache
def _physical_cores() -> int:
    return int(psutil.cpu_count(logical=False) or 0)
