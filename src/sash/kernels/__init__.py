"""Generators of kernels. Each turns a schedule, a frozen dataclass of numbers, into a loop nest."""
