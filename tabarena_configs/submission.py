"""What a submitter hands to TabArena's maintainers, as one archive."""

from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from tabarena_configs.store import RESULT, Store
from tabpack_core import __version__
from tabpack_core.base.files import replacing

OPTIONS: dict[str, Any] = {"suite": "tabarena-lite", "n_configs": 25, "gpus": 0}
_PIN = f"tabpack-autogluon[tabarena]=={__version__}"
_MODULES = {
    "__init__": "",
    "model": 'from tabpack_ag import TabPackModel\n\n__all__ = ["TabPackModel"]\n',
    "hpo": 'from tabarena_configs.configs import gen_tabpack\n\n__all__ = ["gen_tabpack"]\n',
    "info": f"""from dataclasses import replace

from tabarena_configs import configs

# The wrapper of the authors' code has the name "TabPack".
tabpack_ag_info = replace(
    configs.tabpack_info,
    method_metadata=replace(configs.tabpack_info.method_metadata, method="TabPack-AG"),
    pip_extra=("{_PIN}",),
)
""",
}
_README = f"""# TabPack-AG

An independent implementation of TabPack (arXiv:2607.05380), entered as a CPU model.

- Package: `{_PIN}`, under the Apache-2.0 licence.
- `data/` has TabArena-Lite with the default and {OPTIONS["n_configs"]} random configs.
- Each fold is an independent fit. It selects and stops on the validation rows that it is given,
  never trains on them, and runs no inner cross-validation.
- The package installs a `.pth` file. It imports `tabpack_ag` once a process has imported
  `autogluon.tabular`, to register the key `TABPACK`. `TABPACK_NO_AUTOLOAD=1` switches it off.
"""


def write_submission(out: Path) -> Path:
    """Pack the results of a finished run in `out`."""
    with (
        replacing(path := out / "submission.zip") as file,
        ZipFile(file, "w", ZIP_DEFLATED) as zipped,
    ):
        for own in [out / "leaderboard.csv", *sorted(Store(out).data.glob(f"*/*/*/{RESULT}"))]:
            zipped.write(own, own.relative_to(out))
        for name, source in _MODULES.items():
            zipped.writestr(f"tabarena/models/tabpack_ag/{name}.py", source)
        zipped.writestr("README.md", _README)
    return path
