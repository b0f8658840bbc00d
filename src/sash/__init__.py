"""Sliding-window operators for the CPU: each framework's exact answer, from vector code generated at run time."""

from sash import reference
from sash.errors import SashError

__all__ = ["SashError", "reference"]
