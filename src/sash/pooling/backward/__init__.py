"""The gradients of pooling. Every task owns the input cells that it writes, so there are no atomics and no races.

`gather`, `fill`, `phases`, `scatter`, `spans` and `mirrored` are the strategies, and `planning` is the way in.
"""
