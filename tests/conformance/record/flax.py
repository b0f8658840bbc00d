"""Flax's answers."""

from flax import linen
from flax.linen import pooling

from .jax import arguments, differentiated


def run(case, grad):
    def function(x, *weights):
        if not weights:
            return getattr(pooling, case.op)(x, **arguments(case))
        parameters = dict(zip(("kernel", "bias"), weights, strict=False))
        return getattr(linen, case.op)(**arguments(case)).apply({"params": parameters}, x)

    return differentiated(function, case.make_inputs(), grad)
