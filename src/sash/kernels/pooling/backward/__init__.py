"""Gradients of pooling. Every task owns the input cells that it writes, so there are no atomics and no races.

`phases`, `spans`, `fill` and `scatter` are strategies, as is the forward `direct` over a `GradientFrame`.
"""
