"""The one exception that sash raises for bad input."""


class SashError(ValueError):
    """A refusal. Its message names the argument, gives the numbers and offers a fix."""

    __module__ = "sash"
