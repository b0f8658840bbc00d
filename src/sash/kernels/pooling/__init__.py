"""Pooling kernels. `direct`, `separable`, `whole` and `unpool` are strategies; the rest is what they share."""
