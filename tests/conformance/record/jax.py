"""JAX's answers."""

import jax
import numpy as np


def tupled(value):
    return tuple(map(tupled, value)) if isinstance(value, list) else value


def arguments(case):
    """JSON has lists where JAX wants tuples."""
    return {key: tupled(value) for key, value in case.args.items()}


def differentiated(function, inputs, grad):
    result, pullback = jax.vjp(function, *inputs)
    return [np.asarray(result)], [] if grad is None else [*map(np.asarray, pullback(grad))]


def run(case, grad):
    return differentiated(
        lambda *arrays: getattr(jax.lax, case.op)(*arrays, **arguments(case)), case.make_inputs(), grad
    )
