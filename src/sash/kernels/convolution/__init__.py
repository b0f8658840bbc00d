"""Convolution kernels.

All work one way. A task moves a cache-sized patch of its input into scratch, channels last and in the working type
(`transfer`), multiplies it with packed weights in registers (`multiply`), and moves the tile of results out. Where the
taps fall is given by tables, so strides, dilation, padding, phases and sizes are not compiled in.
"""
