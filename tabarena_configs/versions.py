"""The version of the code that a model's results depend on."""

import hashlib
import re
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from tabarena.models import ModelInfo

_SHARED = ("tabarena", "autogluon.tabular", "scikit-learn", "numpy", "pandas")
# What TabArena's registry does not name, by model key.
_LIBRARIES = {
    "CAT": ("catboost",),
    "EBM": ("interpret-core",),
    "FASTAI": ("fastai", "torch"),
    "GBM": ("lightgbm",),
    "NN_TORCH": ("torch",),
    "TABPACK": ("torch",),
    "XGB": ("xgboost",),
}
_SOURCE_PACKAGES = ("tabpack_core", "tabpack_ag")


def libraries(info: ModelInfo) -> tuple[str, ...]:
    """The distributions that a model's fit runs on."""
    declared = [re.split(r"[^\w.-]", requirement)[0] for requirement in info.pip_extra]
    return (*_SHARED, *_LIBRARIES.get(info.model_cls.ag_key, ()), *declared)


@cache  # A process keeps running the code that it imported, whatever happens to the files.
def code_version(distributions: tuple[str, ...], is_tabpack: bool) -> str:
    """The installed releases and, for TabPack alone, a hash of its source."""
    # "+cpu" and "+cu128" builds count as one release: a driver often has no GPU.
    parts = [f"{name} {version(name).split('+')[0]}" for name in distributions]
    if is_tabpack:
        digest = hashlib.sha256()
        for package in _SOURCE_PACKAGES:
            root = Path(str(files(package)))
            for path in sorted([*root.rglob("*.py"), *root.rglob("*.json")]):
                digest.update(f"{path.relative_to(root.parent).as_posix()}\0".encode())
                digest.update(path.read_text(encoding="utf-8").encode())
        parts.append(f"source {digest.hexdigest()[:16]}")
    return ", ".join(parts)
