"""The cores and memory that this process may use."""

from dataclasses import dataclass
from functools import cache

import joblib
import psutil

# A step holds Python's lock for about a tenth of its time. Beyond this many threads they would
# queue for it, so further cores go to the matmuls inside each pack.
_MAX_WORKERS = 8


@dataclass(frozen=True)
class Hardware:
    """Where a fit runs. `memory` is the number of bytes that the packs may draw on."""

    device: str
    has_bfloat16: bool
    cores: int
    memory: int

    @property
    def is_cpu(self) -> bool:
        return self.device == "cpu"

    @property
    def workers(self) -> int:
        """How many packs train at once."""
        return min(self.cores, _MAX_WORKERS) if self.is_cpu else 1


def free_memory() -> int:
    return int(psutil.virtual_memory().available)


def check_free_memory(needed: int, what: str) -> None:
    """Refuse an allocation that the system would grant, and later kill the process for."""
    if needed > (free := free_memory()):
        raise MemoryError(
            f"{what} needs {needed / 2**30:,.1f} GiB, but {free / 2**30:,.1f} GiB is free. Use "
            "fewer rows or columns."
        )


def count_cores(n_jobs: int | None) -> int:
    """`None` and -1 mean every core that this process may use, -2 all but one, and so on."""
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, _usable_cores(physical=False))
    return max(1, _usable_cores(physical=True) + 1 + (n_jobs or -1))


@cache
def _usable_cores(*, physical: bool) -> int:
    cores = int(joblib.cpu_count())
    return min(cores, psutil.cpu_count(logical=False) or cores) if physical else cores
