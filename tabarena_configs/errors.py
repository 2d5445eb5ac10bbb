"""Problems that are found before any fit, and told in one line."""

from importlib.util import find_spec


class InputError(ValueError):
    """The tables, options or environment of a run cannot work.

    It is raised before any fit, with a message of one line that names the cause.
    """


def missing_extra() -> str | None:
    """Say how to install the `tabarena` extra if part of it is absent."""
    for package in ("tabarena", "bencheval", "matplotlib"):
        if find_spec(package) is None:
            return f"{package} is not installed: pip install 'tabpack-autogluon[tabarena]'"
    return None


def describe(error: BaseException) -> str:
    """An exception's type and message on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
