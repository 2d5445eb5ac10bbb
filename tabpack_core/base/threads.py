"""Running one task on each core. Small matmuls do not spread over cores, but tasks do."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

ParallelMap = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]


class _SerialBlas:
    """Holds BLAS to one thread. The setting is the whole process's, so the last user resets it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._limits, self._n_users = Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_users:
                self._limits.enter_context(_blas().limit(limits=1))
            self._n_users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                self._limits.close()


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):  # Another thread may hold the lock as the process forks.
    os.register_at_fork(after_in_child=serial_blas.reset)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def worker_pool(workers: int, cancel: Callable[[], None] | None = None) -> Iterator[ParallelMap]:
    """Give a `map` that runs one task a thread.

    `cancel` tells running tasks to return. With it, Ctrl-C lets them hand in what they have, and
    is raised when the block ends.
    """
    # glibc keeps freed memory up to twice the largest block that it has seen freed. Without this
    # one, never touched, each task's temporaries would go back to the system and fault in again.
    np.empty(31 * 2**20, np.uint8)
    pool, is_interrupted = ThreadPoolExecutor(workers), False

    def parallel(task: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        nonlocal is_interrupted
        futures = [pool.submit(task, item) for item in items]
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

    with serial_blas:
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
