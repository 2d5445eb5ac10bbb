"""Registers "TABPACK" once a program has imported `autogluon.tabular`, which has no plugin hook.

A .pth file imports this in every interpreter, so it loads nothing that start-up has not loaded
already. Set TABPACK_NO_AUTOLOAD=1 to switch it off; `import tabpack_ag` registers the key too.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow down every program's start.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "autogluon.tabular":
            return None
        # The finder stays in place: a program may look the module up without importing it.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None or not hasattr(spec.loader, "exec_module"):
            return spec
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                _register()

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def _register() -> None:
    try:
        import tabpack_ag  # noqa: F401
    except Exception as error:
        # This program may have no use for TabPack, and a warning could be set to raise.
        import logging

        logging.getLogger("tabpack_ag").warning('"TABPACK" was not registered: %r', error)


if os.environ.get("TABPACK_NO_AUTOLOAD", "0") in ("", "0"):
    sys.meta_path.insert(0, _Finder())
