"""Raw results on disk.

`data/` holds the results of the current run in TabArena's layout, each beside a file with its
job's key. All others wait in `shelved/` until a run asks for them again. A key is written only
while there is no result beside it, and results move by rename, so a kill leaves nothing half done.
"""

import contextlib
import os
import uuid
from collections.abc import Sequence
from pathlib import Path

from tabarena_configs.jobs import Job
from tabpack_core.base.files import replacing

RESULT = "results.pkl"
KEY = "key.txt"


class Store:
    def __init__(self, out: Path) -> None:
        self.data = out / "data"
        self.shelf = out / "shelved"

    def path(self, job: Job) -> Path:
        return self.data / job.folder / RESULT

    def arrange(self, jobs: Sequence[Job]) -> int:
        """Leave in `data/` exactly the existing results of `jobs`; return how many left it."""
        wanted = {job.folder: job.key for job in jobs}
        n_shelved = 0
        for result in sorted(self.data.glob(f"*/*/*/{RESULT}")):
            folder, key_file = result.parent.relative_to(self.data), result.with_name(KEY)
            key = key_file.read_text() if key_file.exists() else f"unknown-{uuid.uuid4().hex}"
            if key != wanted.get(folder):
                (self.shelf / folder).mkdir(parents=True, exist_ok=True)
                result.replace(self.shelf / folder / f"{key}.pkl")
                key_file.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # Raised if the folder holds other files.
                    os.removedirs(result.parent)
                n_shelved += 1
        for job in jobs:
            if (shelved := self.shelf / job.folder / f"{job.key}.pkl").exists():
                self._write_key(job)
                shelved.replace(self.path(job))
        return n_shelved

    def save(self, job: Job, result: bytes) -> None:
        self._write_key(job)
        with replacing(self.path(job)) as file:
            file.write(result)

    def _write_key(self, job: Job) -> None:
        path = self.path(job)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path.with_name(KEY)) as file:
            file.write(job.key.encode())
