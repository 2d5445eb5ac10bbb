import gc
import os
import tempfile
from pathlib import Path

import pytest

# Ray asks cloud metadata addresses at start-up unless this file exists in HOME. Set at import,
# so that it holds before any test module or subprocess can start Ray.
_home = tempfile.TemporaryDirectory(prefix="home-")
Path(_home.name, "ray_bootstrap_config.yaml").write_text(
    "max_workers: 0\nprovider: {type: local}\n"
)
os.environ.update(
    HOME=_home.name,
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_ADDRESS="local",
)
# Idle threads would spin on the core that the other test process needs.
os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="PASSIVE")


@pytest.fixture(autouse=True)
def quick_collections():
    """AutoGluon collects garbage for each model, and each pass would walk all imported modules."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    """AutoGluon writes its models under the working directory."""
    monkeypatch.chdir(tmp_path)
