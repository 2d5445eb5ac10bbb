"""An encoded table on the training device, and the batches that packs read from it."""

from typing import NamedTuple

import torch
from torch import Tensor

from tabpack_core.base.table import Table


class Batch(NamedTuple):
    """Each field is [members, columns, rows]: with rows last, every pass runs along memory."""

    numeric: Tensor
    slots: Tensor
    levels: Tensor


class DeviceTable:
    def __init__(self, table: Table, device: str) -> None:
        self._transforms = table.transforms
        self.numeric, self.slots, self.levels = (torch.from_numpy(x).to(device) for x in table[1:])

    def __len__(self) -> int:
        return self.numeric.shape[1]

    def offsets(self, transforms: list[str]) -> Tensor:
        """Return [members, 1]: where each member's numeric transform starts, for `batch`."""
        starts = [[self._transforms.index(name) * len(self)] for name in transforms]
        return torch.tensor(starts, device=self.numeric.device)

    def batch(self, rows: Tensor, offsets: Tensor) -> Batch:
        """Gather `rows`, which is [members, rows], or [1, rows] if the members share them."""
        numeric = _gather(self.numeric.flatten(0, 1), rows + offsets)
        return Batch(numeric, _gather(self.slots, rows), _gather(self.levels, rows))


def _gather(source: Tensor, rows: Tensor) -> Tensor:
    if not source.shape[1]:
        return source
    return source.index_select(0, rows.reshape(-1)).view(*rows.shape, -1).mT.contiguous()
