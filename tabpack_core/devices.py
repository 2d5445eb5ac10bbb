"""Everything that depends on the hardware: device, precision, memory and threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import joblib
import psutil
import torch
from torch import Tensor

# A step holds Python's lock for about a tenth of its time. Beyond this many threads they would
# queue for it, so further cores go to the matmuls inside each pack.
_MAX_WORKERS = 8

ParallelMap = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]


@dataclass(frozen=True)
class Hardware:
    """Where a fit runs. `memory` is the number of bytes that the packs may draw on."""

    device: torch.device
    dtype: torch.dtype
    cores: int
    memory: int

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def workers(self) -> int:
        """How many packs train at once."""
        return min(self.cores, _MAX_WORKERS) if self.is_cpu else 1


def find_hardware(device: str, n_jobs: int | None, memory: int | None = None) -> Hardware:
    """Resolve the user's `device` and `n_jobs`, and pick the precision that is fast there."""
    target = _find_device(device)
    free = psutil.virtual_memory().available
    if target.type == "cuda":
        bfloat16 = torch.cuda.get_device_capability(target)[0] >= 8
        cached = torch.cuda.memory_reserved(target) - torch.cuda.memory_allocated(target)
        free = torch.cuda.mem_get_info(target)[0] + cached
    else:
        bfloat16 = target.type == "cpu" and _cpu_has_bfloat16()
    dtype = torch.bfloat16 if bfloat16 else torch.float32
    return Hardware(target, dtype, count_cores(n_jobs), min(free, memory or free))


def check_free_memory(needed: int, what: str) -> None:
    """Refuse an allocation that the system would grant, and later kill the process for."""
    if needed > (free := psutil.virtual_memory().available):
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


def _find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = torch.device("meta")
    available: dict[str, Callable[[], bool]] = {
        "cpu": lambda: True,
        "cuda": lambda: (device.index or 0) < torch.cuda.device_count(),
        "mps": torch.backends.mps.is_available,
    }
    if device.type not in available:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps', got {name!r}.")
    if not available[device.type]():
        raise ValueError(f"device={name!r} is not available on this machine.")
    if device.type == "cuda" and device.index is None:
        # The current device is a per-thread setting, and packs train in threads of their own.
        return torch.device("cuda", torch.cuda.current_device())
    return device


def _cpu_has_bfloat16() -> bool:
    # oneDNN also says yes where it only emulates bfloat16, and the CPU flag alone misses a
    # oneDNN that is switched off or capped. Either way bfloat16 would be the slower type.
    return bool(
        torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
        and torch.cpu._is_avx512_bf16_supported()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def affine(bias: Tensor, weight: Tensor, x: Tensor) -> Tensor:
    """Return `weight @ x + bias` for each member, by the kernel that suits the number of rows."""
    n_rows = x.shape[2]
    if n_rows <= 16:  # BLAS is several times faster on a few long rows than on a few long columns.
        # `contiguous` would leave a single row with the strides of a column.
        rows = x.mT.clone(memory_format=torch.contiguous_format)
        return torch.baddbmm(bias.mT, rows, weight.mT).mT
    if x.dtype == torch.float32 and x.is_cpu and n_rows % 128 == 0 and _cpu_has_bfloat16():
        # torch sends float32 to MKL, which leaves AMD's AVX-512 unused and is half as fast as
        # oneDNN there. oneDNN compiles a kernel for each shape, so it gets only whole chunks.
        linear = torch.ops.mkldnn._linear_pointwise.default
        pairs = zip(weight, x.mT, strict=True)
        return torch.stack([linear(*pair, None, "none", [], "") for pair in pairs]).add_(bias)
    return torch.baddbmm(bias, weight, x)


def synchronize(device: torch.device) -> None:
    """Wait for queued kernels, so that the clock tells how much work is done."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Limit torch's own threads, and put the caller's setting back afterwards."""
    before = torch.get_num_threads()
    if before != count:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if before != count:
            torch.set_num_threads(before)


@contextmanager
def worker_pool(cores: int, cancel: Callable[[], None] | None = None) -> Iterator[ParallelMap]:
    """Give a `map` that runs one task a thread: small matmuls do not spread over cores.

    `cancel` tells running tasks to return. With it, Ctrl-C lets them hand in what they have, and
    is raised when the block ends.
    """
    workers, is_interrupted = min(cores, _MAX_WORKERS), False
    # glibc keeps freed memory up to twice the largest block that it has seen freed. Without this
    # one, never touched, each step's temporaries would go back to the system and fault in again.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    # Denormals are slow on many CPUs. The flag is per thread, so the caller's stays as it is.
    pool = ThreadPoolExecutor(workers, initializer=torch.set_flush_denormal, initargs=(True,))

    def parallel(task: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        nonlocal is_interrupted
        futures = [pool.submit(torch.inference_mode()(task), item) for item in items]
        try:
            # In short waits, since Windows cannot interrupt a long one.
            for future in futures:
                while not wait([future], timeout=0.2).done:
                    pass
                future.result()
        except KeyboardInterrupt:
            if cancel is None:
                raise
            is_interrupted = True
            cancel()
        return [future.result() for future in futures]

    with torch_threads(cores // workers):
        try:
            yield parallel
        except BaseException:
            if cancel is not None:
                cancel()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
            if is_interrupted:
                raise KeyboardInterrupt
