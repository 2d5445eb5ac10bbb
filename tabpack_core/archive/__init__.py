"""The file format of an ensemble. docs/saved-models.md describes it."""

from tabpack_core.archive.state import describe_columns, from_state, read, to_state, write

__all__ = ["describe_columns", "from_state", "read", "to_state", "write"]
