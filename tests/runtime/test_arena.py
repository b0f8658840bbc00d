import random

from sash.runtime.arena import place_buffers
from sash.runtime.steps import Buffer


def test_buffers_that_are_alive_together_lie_apart():
    draw = random.Random(0).randint
    lifetimes = {Buffer(draw(1, 5000)): (first := draw(0, 60), first + draw(0, 6)) for _ in range(200)}
    offsets, end = place_buffers(lifetimes, 24)
    for step in range(67):
        alive = sorted((offsets[own], own.size) for own, (first, last) in lifetimes.items() if first <= step <= last)
        edges = [24, *(edge for start, size in alive for edge in (start, start + size)), end]
        assert edges == sorted(edges)


def test_a_chain_needs_two_buffers():
    _, end = place_buffers({Buffer(640): (step, step + 1) for step in range(50)}, 0)
    assert end == 2 * 640
