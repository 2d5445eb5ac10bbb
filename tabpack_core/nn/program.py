"""A step as a fixed list of kernels on fixed buffers, which is what a CUDA graph can capture.

Code that is recorded reads no value, and takes all that changes between steps from tensors. What
it makes with `new_empty`, `new_full` or `new_tensor` is made only once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_COPIES = ("to", "float", "long", "contiguous", "clone")


class Program(TorchFunctionMode):
    """Runs a function once. A call then repeats its kernels, but not its views and allocations."""

    def __init__(self, function: Callable[[], None]) -> None:
        self.kernels: list[Callable[[], Any]] = []
        with self:
            function()

    def __call__(self) -> None:
        for kernel in self.kernels:
            kernel()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, {k: v for k, v in (kwargs or {}).items() if v is not None}
        result = func(*args, **kwargs)
        if (name[-1] == "_" and name[-2] != "_") or kwargs.keys() & {"out", "grad_input"}:
            self.kernels.append(partial(func, *args, **kwargs))
        elif name == "__setitem__":
            self.kernels.append(partial(args[0][args[1]].copy_, args[2]))
        elif not isinstance(result, Tensor) or name.startswith("new_") or _is_view(result, args[0]):
            pass
        elif name in _COPIES:
            self.kernels.append(partial(result.copy_, args[0]))
        else:
            into = getattr(
                torch.linalg if "linalg" in name else torch, name.removeprefix("linalg_")
            )
            self.kernels.append(partial(into, *args, **kwargs, out=result))
        return result


def _is_view(result: Tensor, source: Any) -> bool:
    return isinstance(source, Tensor) and result.untyped_storage() is source.untyped_storage()
