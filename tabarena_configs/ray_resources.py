"""What a job asks of a Ray cluster."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tabarena_configs.errors import InputError

GB = 2**30
LEAST_SHARE = 4 * GB  # What TabArena's protocol gives one CPU.


def task_options(
    cpus: int, gpus: int, memory: float | None, nodes: Sequence[Mapping[str, float]], can_grow: bool
) -> dict[str, Any]:
    """The options of `ray.remote` for such a job. Without `memory` it gets a share of a node's."""
    asked = {"CPU": cpus, "GPU": gpus, "memory": int((memory or 0) * GB)}
    fitting = [node for node in nodes if all(node.get(kind, 0) >= n for kind, n in asked.items())]
    if not fitting:
        wanted = f"{cpus} CPUs and {gpus} GPUs" + (f", and {memory:g} GB" if memory else "")
        if not can_grow:
            free = max(node.get("memory", 0) for node in nodes) / GB
            raise InputError(f"Ray has no room here for {wanted}; it has {free:.1f} GB for jobs")
        print(f"Waiting for a Ray node with {wanted}.", file=sys.stderr)
    share = min((_share(node, cpus, gpus) for node in fitting), default=0)
    options = {"num_cpus": cpus, "num_gpus": gpus, "memory": asked["memory"] or share}
    if gpus:
        return options | {"max_calls": 1}  # Only the end of a process frees all it held on a card.
    # Ray leaves the cards visible to other tasks, and TabArena opens the first one in every fit.
    return options | {"runtime_env": {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}}


def _share(node: Mapping[str, float], cpus: int, gpus: int) -> int:
    """The node's memory, divided among the jobs that it can run at once."""
    memory = node.get("memory", 0)
    slots = [node["CPU"] // cpus, max(1, memory // LEAST_SHARE)]
    if gpus:
        slots.append(node["GPU"] // gpus)
    return int(memory // min(slots))
