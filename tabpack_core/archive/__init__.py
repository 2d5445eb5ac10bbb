"""The file format of an ensemble. docs/saved-models.md describes it."""

from tabpack_core.archive.state import (
    build_columns,
    describe_columns,
    from_state,
    read,
    to_state,
    write,
)

__all__ = ["build_columns", "describe_columns", "from_state", "read", "to_state", "write"]
