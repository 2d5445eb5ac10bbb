"""The share of training that holds Python's lock, as the plan lays a fit out on 16 cores.

One thread takes all the workers' steps in turn, while py-spy samples it. With a share s, no number
of threads can be more than 1 / s times as fast as one. Needs py-spy.
"""

import argparse
import re
import subprocess
import sys
import time
from tempfile import NamedTemporaryFile
from unittest.mock import patch

from common import simple_table

from tabpack_core import TabPackRegressor
from tabpack_core.base import threads
from tabpack_core.base.deadline import Deadline
from tabpack_core.nn import devices

CORES, LIMIT, SECONDS, RATE = 16, 60, 6, 200
ROWS = [1000, 15_000, 200_000]


def fit(rows):
    """Plan for many cores, run on one thread, and stop soon."""
    start = time.monotonic()
    with (
        patch.object(devices, "count_cores", lambda _: CORES),
        patch.object(devices, "worker_pool", lambda _, cancel: threads.worker_pool(1, cancel)),
        patch.object(
            devices.torch, "set_num_threads", lambda _, own=devices.torch.set_num_threads: own(1)
        ),
        patch.object(Deadline, "left", lambda _: LIMIT * (time.monotonic() < start + SECONDS)),
    ):
        TabPackRegressor(time_limit=LIMIT, random_state=0).fit(*simple_table(rows, 8))


def count_samples(rows, *flags):
    """Return the samples within steps, and within all that the workers do."""
    with NamedTemporaryFile("r") as file:
        command = ["py-spy", "record", "-f", "raw", "-r", str(RATE), "-o", file.name, *flags, "--"]
        subprocess.run(
            [*command, sys.executable, __file__, "--rows", str(rows)], capture_output=True
        )
        lines = [line.rsplit(" ", 1) for line in file]
    patterns = r"train \([^)]*trainer\.py", r"run \([^)]*group\.py"
    return [sum(int(n) for stack, n in lines if re.search(own, stack)) for own in patterns]


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--rows", type=int, help=argparse.SUPPRESS)
    if rows := options.parse_args().rows:
        fit(rows)
    for own in [] if rows else ROWS:
        held, every = count_samples(own, "--gil"), count_samples(own)
        steps, rounds = (a / b for a, b in zip(held, every, strict=True))
        print(f"{own:,} rows: {steps:.1%} of steps; {rounds:.1%} with evaluation", flush=True)
