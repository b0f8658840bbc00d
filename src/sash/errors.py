"""What sash raises: for bad input, and for an optional dependency that is not installed."""

from importlib.util import find_spec


class SashError(ValueError):
    """A refusal. Its message names the argument, gives the numbers and offers a fix."""

    __module__ = "sash"


class MissingExtra(SashError, ImportError):
    """An optional dependency is not installed."""


def require_extra(extra: str, *packages: str) -> None:
    """Call this before importing the packages that the extra installs."""
    if missing := [package for package in packages if not find_spec(package)]:
        raise MissingExtra(f"this needs {' and '.join(missing)}. In a clone of sash, run: pip install '.[{extra}]'")
