"""The separable strategy pools one axis at a time, through line buffers that stay in the cache.

A task is a band of output rows within a tile of columns. The `vertical` pass reduces whole vectors, with no shuffles,
into one line for each row. Padding and borders are just cells at a `line`'s ends, so the `horizontal` pass has no
edges, and one kernel serves every size.
"""
