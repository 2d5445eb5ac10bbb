"""All that depends on torch's devices: which one, its precision, and torch's threads."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from tabpack_core.base.resources import Hardware, check_free_memory, count_cores, free_memory
from tabpack_core.base.threads import ParallelMap, worker_pool

# The least with which the workers can start.
_START_BYTES = 40 * 2**20
# Beside a card they only encode, and cuBLAS keeps a workspace for each that has used it.
_HOST_THREADS = 4


def find_hardware(device: str, n_jobs: int | None, memory: int | None = None) -> Hardware:
    """Resolve the user's `device` and `n_jobs`, and pick the precision that is fast there."""
    target, free, room = _find_device(device), free_memory(), None
    if target.type == "cuda":
        bfloat16 = torch.cuda.get_device_capability(target)[0] >= 8
        cached = torch.cuda.memory_reserved(target) - torch.cuda.memory_allocated(target)
        room = torch.cuda.mem_get_info(target)[0] + cached
    else:
        bfloat16 = target.type == "cpu" and _cpu_has_bfloat16()
    name = "cpu" if target.type == "cpu" else str(target)
    return Hardware(
        name, bfloat16, count_cores(n_jobs), free if memory is None else min(free, memory), room
    )


def _find_device(name: str) -> torch.device:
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


def synchronize(device: str) -> None:
    """Wait for queued kernels, so that the clock tells how much work is done."""
    if device.startswith("cuda"):  # Other threads may have streams of their own.
        torch.cuda.current_stream(device).synchronize()
    elif device != "cpu":
        torch.accelerator.synchronize(device)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Limit torch's own threads, and put the caller's setting back afterwards."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def training_pool(hardware: Hardware, cancel: Callable[[], None]) -> Iterator[ParallelMap]:
    """Give a `worker_pool` whose tasks may train."""

    def run(task: Callable[[Any], Any], item: Any) -> Any:
        # Denormals are slow on many CPUs. The flag is per thread, so the caller's stays as it is.
        torch.set_flush_denormal(True)
        with torch.inference_mode():
            try:
                return task(item)
            except RuntimeError as error:
                if "MPS backend out of memory" in str(error):  # It has no type of its own there.
                    raise torch.OutOfMemoryError(str(error)) from error
                raise

    check_free_memory(_START_BYTES, "A fit")
    workers = hardware.workers if hardware.is_cpu else min(hardware.cores, _HOST_THREADS)
    try:
        # The caller's default device would otherwise apply to what this thread makes.
        with (
            torch.device("cpu"),
            torch_threads(hardware.cores // workers),
            worker_pool(workers, cancel) as parallel,
        ):
            yield lambda task, items: parallel(partial(run, task), items)
    except torch.OutOfMemoryError as error:
        raise MemoryError(
            "The device has no room for the table and one member. Lower batch_size, or the "
            "space's width or d_embedding, or train on the CPU."
        ) from error
    except RuntimeError as error:
        # The CPU's allocators and Python's threads have no type of their own for this.
        if not re.search("allocate memory|bad_alloc|could not create|start new thread", str(error)):
            raise
        raise MemoryError(f"The process ran out of memory: {error}") from error
