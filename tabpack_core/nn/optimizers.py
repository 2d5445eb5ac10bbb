"""The optimizer pack: Muon and AdamW with rates and decay per member (section 3.4 of the paper).

These are not `torch.optim` classes, which take one rate a tensor and are slow to build.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tabpack_core.base.members import Member
from tabpack_core.nn.parameters import Parameters

Coefficients = Sequence[tuple[float, float, float]]

# Muon's own five steps. They leave singular values within about 30% of one, which is enough.
FIVE_STEPS: Coefficients = [(3.4445, -4.7750, 2.0315)] * 5
# Three steps that map [0.01, 1] to [0.73, 1.27]. Shrinking the argument by 2% keeps rounding
# from pushing a singular value past the range in which they converge.
THREE_STEPS: Coefficients = [
    (a / 1.02, b / 1.02**3, c / 1.02**5)
    for a, b, c in [
        (7.9894, -22.7478, 16.6786),
        (3.6434, -2.7269, 0.5371),
        (2.6713, -1.9853, 0.4535),
    ]
]
NEWTON_SCHULZ = {5: FIVE_STEPS, 3: THREE_STEPS}
# From this size on, copying a quarter of a symmetric product is quicker than computing it.
_MIRRORED_SIZE = 320
_MOMENTUM = 0.95
_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


def orthogonalize(stack: Tensor, coefficients: Coefficients, dtype: torch.dtype) -> Tensor:
    """Push the singular values of each matrix towards one, by Newton-Schulz steps."""
    norms = torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True)
    x = stack if stack.dtype == dtype else stack.new_empty(stack.shape, dtype=dtype)
    torch.div(stack, norms.add_(1e-7), out=x)
    (count, *shape), spare = x.shape, x.new_empty(x.shape)
    gram, factor = (x.new_empty(count, min(shape), min(shape)) for _ in range(2))
    for a, b, c in coefficients:
        _times_transpose_(gram, x.mT if shape[0] > shape[1] else x)
        _times_transpose_(factor, gram, beta=b, alpha=c)
        pair = (x, factor) if shape[0] > shape[1] else (factor, x)
        x, spare = torch.baddbmm(x, *pair, beta=a, out=spare), x
    return x


def _times_transpose_(out: Tensor, x: Tensor, beta: float = 0, alpha: float = 1) -> None:
    """Write `alpha * x @ x.mT + beta * x`, which is symmetric: with a `beta`, `x` must be too."""

    def block(rows: slice, columns: slice) -> Tensor:
        left, right = x[:, rows], x[:, columns].contiguous().mT
        if beta:
            return torch.baddbmm(left[..., columns], left, right, beta=beta, alpha=alpha)
        return torch.bmm(left, right)

    top, bottom = slice(x.shape[1] // 2), slice(x.shape[1] // 2, None)
    if x.shape[1] >= _MIRRORED_SIZE and x.is_cpu:
        out[:, top] = upper = block(top, slice(None))
        out[:, bottom, top] = upper[..., bottom].mT
        out[:, bottom, bottom] = block(bottom, bottom)
    elif beta:
        torch.baddbmm(x, x, x, beta=beta, alpha=alpha, out=out)
    else:
        torch.bmm(x, x.mT, out=out)


def adamw_corrections(steps: range) -> np.ndarray:
    """Return [steps, 2]: the factor and the term that make a variance's root AdamW's divisor."""
    first, second = (1 - beta ** np.array(steps) for beta in (_BETA1, _BETA2))
    return np.stack([first / np.sqrt(second), first * _EPSILON], 1).astype(np.float32)


class OptimizerPack:
    """Trains members that share an optimizer. With Muon, AdamW takes all but the layers' weights.

    `fan_ins` are the first layers' input widths, which scale their Muon updates.
    """

    def __init__(
        self,
        members: Sequence[Member],
        weights: Parameters,
        *,
        fan_ins: Sequence[int],
        coefficients: Coefficients,
        dtype: torch.dtype,
        interval: int,
    ) -> None:
        stacking, device = weights.stacking, weights.flat.device
        self.gradients, self.momentum, self.variance = (
            Parameters(stacking, device) for _ in range(3)
        )
        self._coefficients, self._dtype = coefficients, dtype
        (optimizer,) = {member.optimizer for member in members}

        def column(values: Sequence[float]) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1)

        self._stacks = []
        if optimizer == "muon":
            trio = weights, self.gradients, self.momentum
            scales = [math.sqrt(max(1, m.width / n)) for m, n in zip(members, fan_ins, strict=True)]
            rates = column([member.muon_lr for member in members])
            keep = (1 - rates * column([member.weight_decay for member in members])) ** interval
            rates *= interval
            self._stacks.append((*(p["layer0.weight"] for p in trio), rates * column(scales), keep))
            if sizes := stacking.layer_sizes[1:]:
                rates, keep = (torch.cat([v[:size] for size in sizes]) for v in (rates, keep))
                self._stacks.append((*(p.hidden for p in trio), rates, keep))

        # AdamW runs once over the flat tail, with a rate and a decay for each value.
        rate, decay = Parameters(stacking, device), Parameters(stacking, device)
        adamw_rates = column([member.adamw_lr for member in members]).flatten()
        decays = column([member.weight_decay for member in members]).flatten()
        for name, shape in stacking.shapes.items():
            if optimizer == "adamw" or not name.startswith("layer") or name.endswith("bias"):
                rate[name].flatten(1).copy_(adamw_rates[: shape[0], None])
                if not name.endswith(("bias", "beta")):
                    decay[name].flatten(1).copy_(decays[: shape[0], None])
        for block in stacking.blocks:
            is_learned = column([block.gate(member)[1] for member in members])
            rate[f"{block.name}.alpha"].mul_(is_learned)
            rate[f"{block.name}.beta"].mul_(is_learned)
        tail = slice(weights.n_layer_weights if self._stacks else 0, None)
        self._adamw = [
            p.flat[tail] for p in (weights, self.gradients, self.momentum, self.variance)
        ]
        self._rates = rate.flat[tail].clone()
        self._keep = 1 - self._rates * decay.flat[tail]

    def step_(self, corrections: Tensor) -> None:
        """Take AdamW's step, given its `adamw_corrections`, and feed Muon's momentum."""
        if n := self.gradients.n_layer_weights * bool(self._stacks):
            self.momentum.flat[:n].lerp_(self.gradients.flat[:n], 1 - _MOMENTUM)
        weights, gradients, momentum, variance = self._adamw
        momentum.lerp_(gradients, 1 - _BETA1)
        variance.lerp_(gradients.square_(), 1 - _BETA2)
        root = torch.sqrt(variance, out=gradients)
        torch.addcmul(corrections[1], root, corrections[0], out=root)
        weights.mul_(self._keep).addcmul_(
            torch.div(momentum, root, out=root), self._rates, value=-1
        )

    def muon_(self) -> None:
        """Take Muon's step, after `step_`."""
        for weights, gradients, momentum, rates, keep in self._stacks:
            nesterov = gradients.lerp_(momentum, _MOMENTUM)
            update = orthogonalize(nesterov, self._coefficients, self._dtype)
            weights.mul_(keep).addcmul_(update, rates, value=-1)
