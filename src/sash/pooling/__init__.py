"""Pooling: its strategies, and the parts that they share. `planning` is the way in.

`view` sees any problem as (outer, axes..., inner) in the order of memory. A strategy turns that into a schedule, whose
loops read through a `Source`, combine with a reducer, and write through a `Sink` (`frame`, `reducers`).
"""
