"""The key "TABPACK" in fresh interpreters."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

IS_REGISTERED = """
from autogluon.tabular.registry import ag_model_registry
print("TABPACK" in ag_model_registry.keys)
"""


def run(code, **environment):
    command = [sys.executable, "-W", "error::ImportWarning", "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, check=True, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "first",
    [
        "",
        "import tabpack_ag",
        "from tabpack_ag.model import TabPackModel",
        "import importlib.util; importlib.util.find_spec('autogluon.tabular')",
    ],
)
def test_the_key_is_registered_without_torch_in_any_import_order(first):
    done = run(f"{first}\n{IS_REGISTERED}\nimport sys; print('torch' in sys.modules)")
    assert (done.stdout.split(), done.stderr) == (["True", "False"], "")


def test_an_unrelated_program_loads_nothing_of_ours():
    modules = run("import sys; print(*sys.modules)").stdout.split()
    assert not {"tabpack_ag", "tabpack_core", "autogluon.tabular", "numpy"} & set(modules)


def test_opting_out_leaves_the_explicit_import():
    done = run(f"{IS_REGISTERED}\nimport tabpack_ag\n{IS_REGISTERED}", TABPACK_NO_AUTOLOAD="1")
    assert done.stdout.split() == ["False", "True"]


def test_a_broken_install_does_not_break_autogluon():
    Path("tabpack_ag.py").write_text("raise RuntimeError('broken')")
    done = run(IS_REGISTERED)
    assert done.stdout.split() == ["False"]
    assert "broken" in done.stderr
