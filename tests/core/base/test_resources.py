import joblib
import pytest

from tabpack_core.base import resources
from tabpack_core.base.resources import count_cores, free_memory


@pytest.mark.parametrize(
    ("own", "folder", "names"),
    [
        ("0::/pod/job", "pod", ["memory.max", "memory.current", "inactive_file"]),
        (
            "3:cpu:/\n4:memory:/elsewhere",
            "memory",
            ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"],
        ),
    ],
)
def test_a_containers_limit_bounds_the_free_memory(tmp_path, monkeypatch, own, folder, names):
    (tmp_path / folder / "job").mkdir(parents=True)
    files = {names[0]: "5000", names[1]: "3000", "memory.stat": f"anon 1\n{names[2]} 500"}
    for name, text in (files | {"job/memory.max": "max", "../own": own}).items():
        (tmp_path / folder / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    monkeypatch.setattr(resources, "_OWN_GROUPS", tmp_path / "own")
    assert free_memory() == 2500


@pytest.mark.parametrize(
    ("threads", "n_jobs", "expected"),
    [("", None, 6), ("3", None, 3), ("3,1", -2, 2), ("3", 5, 5), ("0", -1, 6), ("", 99, 6)],
)
def test_cores_follow_the_quota_and_omp_num_threads(monkeypatch, threads, n_jobs, expected):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 6)
    monkeypatch.setattr(resources, "_physical_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    assert count_cores(n_jobs) == expected


def test_joblibs_workers_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert joblib.Parallel(n_jobs=-1)([joblib.delayed(count_cores)(None)]) == [1]
