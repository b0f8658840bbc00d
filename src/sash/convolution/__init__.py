"""Convolution: its strategies, and the parts that they share. `planning` is the way in.

Most strategies are a GEMM in the manner of BLIS. The weights are packed into panels (`packing`). A task stages the
input under one tile of the output in scratch (`staging`), runs the `microkernel` on it through indirection buffers, and
writes the tile out through the epilogue (`storing`). Each of those parts is a routine that all layers share.
"""
