"""Compare operations, and raise one into another framework."""
