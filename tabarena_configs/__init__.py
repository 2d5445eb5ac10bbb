"""TabArena runs for TabPack. Importing this package registers TabPack with TabArena."""

from tabarena_configs.errors import InputError, missing_extra

__all__ = ["InputError", "Report", "Table", "gen_tabpack", "run", "tabpack_info"]

if missing_extra() is None:
    from tabarena_configs.api import run
    from tabarena_configs.configs import gen_tabpack, tabpack_info
    from tabarena_configs.report import Report
    from tabarena_configs.tables import Table
else:
    # The package still imports, so that the command can name the extra in one line.
    def __getattr__(name: str) -> object:
        raise ImportError(missing_extra()) if name in __all__ else AttributeError(name)
