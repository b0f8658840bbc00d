"""From a convolution and its operands to steps: choosing a strategy, and seeing to packing, layouts and borders.

Operands are (batch, channels, *spatial), and the weights are (groups, filters, channels, *kernel).
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import inf, prod
from typing import NamedTuple

from sash.codegen.vectors import SQUARE_BYTES
from sash.convolution.blocking import filters_in_lanes, groups_in_lanes, has_thin_groups, may_have_groups_in_lanes
from sash.convolution.contraction import Contraction, ImageSizes, channels_last_in, describe
from sash.convolution.packers import pack_step
from sash.convolution.packing import Packing
from sash.convolution.strategies import (
    clipped,
    depthwise,
    direct,
    dots,
    groups,
    pointwise,
    rows,
    weight_gradient,
    winograd,
)
from sash.convolution.strategies.base import Strategy
from sash.convolution.strategies.unfolded import planning as unfolded
from sash.copying.reorder import reorder_steps
from sash.copying.strips import strip_step
from sash.epilogue import PLAIN
from sash.geometry.axes import Axis
from sash.geometry.sections import border_strips
from sash.jit.products import Products, dot_products
from sash.jit.target import Target
from sash.jit.types import BF16, F32, F64, I32, I64
from sash.problems import Convolution, DType
from sash.runtime.layout import Layout, order_of
from sash.runtime.steps import Operand, Step

_MOST_KEPT_COPIES = 5
_GAIN_FOR_ONE_KIND = 1.3  # For so much, a layer keeps only Winograd's copy, and uses it on small planes too.
_SMALL_PACKING = 2**18
_MOST_LAYERS = 1024


def room_for_packing(weight_bytes: int) -> int:
    """The bytes that all packed copies of a frozen layer's weights may take together."""
    return max(_MOST_KEPT_COPIES * weight_bytes, _SMALL_PACKING)


class Options(NamedTuple):
    allows_winograd: bool = True
    keeps_packed_weights: bool = False  # The caller packs the weights once, and passes them as the operand "packed".
    # Packing counts even if the weights are kept, so that binding a layer does not change its results. A network's
    # layer has no unbound twin to agree with.
    counts_packing: bool = True


class Planned(NamedTuple):
    steps: list[Step]
    packing: Packing | None = None  # The operand "packed" must be in this order, if the caller keeps one.
    strategy: str = ""


@functools.lru_cache(maxsize=_MOST_LAYERS)
def _candidates_without_winograd(contraction: Contraction, target: Target) -> Sequence[Strategy]:
    """A dot product sums over channels. Layers that have few of those keep the strategies that multiply one by one."""
    if contraction.accumulator not in (F32, F64, I32, I64):
        raise ValueError(f"products are summed in 32 or 64 bits, not in {contraction.accumulator}")
    if contraction.epilogue.destination == contraction.factors == BF16 and target.multiplies_bfloat16:
        # Such a CPU also has a quick way to round the results, and every strategy takes it.
        contraction = contraction._replace(epilogue=contraction.epilogue._replace(flushes=True))
    plain = contraction._replace(products=Products.plain(F32)) if contraction.sums_exactly_in_float32 else contraction
    found, products = _one_by_one(plain, target), dot_products(contraction.source, contraction.factors, target)
    if products is None or contraction.channels == 1:
        return found
    packed = contraction._replace(products=products)
    if contraction.channels >= 2 * products.k:  # The same strategies without the dot product could not win.
        blocking = filters_in_lanes(plain, target)
        found = [own for own in found if own.packing.blocking != blocking]
    return [
        *found,
        *clipped.candidates(packed, filters_in_lanes(packed, target), target),
        *direct.candidates(packed, target),
    ]


def _one_by_one(contraction: Contraction, target: Target) -> list[Strategy]:
    found: list[Strategy] = [*depthwise.candidates(contraction, target)]
    is_thin = has_thin_groups(contraction, target)
    if is_thin or may_have_groups_in_lanes(contraction, target):
        found += groups.candidates(contraction, target)
    for module in (rows,) if is_thin else (direct, rows, dots, pointwise):
        found += module.candidates(contraction, target)
    blocking = (groups_in_lanes if is_thin else filters_in_lanes)(contraction, target)
    found += clipped.candidates(contraction, blocking, target)
    return found


@functools.lru_cache(maxsize=_MOST_LAYERS)
def _all_candidates(contraction: Contraction, target: Target, most_kept_bytes: int | None) -> Sequence[Strategy]:
    others = _candidates_without_winograd(contraction, target)
    if most_kept_bytes is None:
        return [*others, *winograd.candidates(contraction, target)]
    # Sizes that took turns would evict each other's copy, so all the copies must fit together.
    room = most_kept_bytes - sum(packing.layout.size for packing in {strategy.packing for strategy in others})
    both = [*others, *_fitting(winograd.candidates(contraction, target, room), room)]
    alone = _fitting(winograd.candidates(contraction, target, most_kept_bytes), most_kept_bytes)
    is_much_faster = alone and _GAIN_FOR_ONE_KIND * _cycles_a_position(alone[0]) < min(map(_cycles_a_position, both))
    return alone if is_much_faster else both


def _fitting(strategies: Sequence[Strategy], room: int) -> list[Strategy]:
    """Those whose copies fit together. The fastest on a large image comes first."""
    kept, strategies = set[Packing](), sorted(strategies, key=_cycles_a_position)
    for packing in dict.fromkeys([strategy.packing for strategy in strategies]):
        if packing.layout.size <= room:
            kept.add(packing)
            room -= packing.layout.size
    return [strategy for strategy in strategies if strategy.packing in kept]


def _cycles_a_position(strategy: Strategy) -> float:
    """On a large image. The strategies that may decline one come last."""
    if not isinstance(strategy, direct.DirectStrategy) or isinstance(strategy, clipped.ClippedStrategy):
        return inf
    return strategy.tile_cycles(strategy.most_units) / (strategy.most_units * strategy.positions_a_unit)


def _cheapest(candidates: Sequence[Strategy], sizes: ImageSizes, *, counts_packing: bool = True) -> Strategy:
    best, least = candidates[-1], inf
    for strategy in candidates:
        if (cycles := strategy.cycles(sizes) + counts_packing * strategy.transforming_cycles) < least:
            if strategy.is_preferred:
                return strategy
            best, least = strategy, cycles
    return best


def choose(
    problem: Convolution, contraction: Contraction, sizes: ImageSizes, target: Target, options: Options
) -> Strategy:
    """The strategy with the least estimate. Choosing compiles nothing."""
    # Winograd may have to be done again without it, and what was accumulated cannot be taken back.
    if not options.allows_winograd or problem.epilogue.accumulate:
        return _cheapest(_candidates_without_winograd(contraction, target), sizes)
    most_kept_bytes = None
    if options.keeps_packed_weights:
        most_kept_bytes = room_for_packing(prod(problem.weight_shape) * problem.types.weights.itemsize)
    return _cheapest(
        _all_candidates(contraction, target, most_kept_bytes), sizes, counts_packing=options.counts_packing
    )


Chooser = Callable[[Convolution, Contraction, ImageSizes, Target, Options], Strategy]


def plan(
    problem: Convolution, operands: Mapping[str, Operand], target: Target, options: Options, chooser: Chooser = choose
) -> Planned:
    """The operands are the source, the weights, the destination, and those of the epilogue."""
    if 0 in operands["destination"].layout.shape:
        return Planned([])
    source, destination, epilogue = operands["source"], operands["destination"], problem.epilogue

    # What no kernel can read or write as it lies goes through a buffer.
    if channels_last_in(source.layout) is None:
        copy = _dense_like(source.layout, source.layout.dtype)
        planned = plan(problem, {**operands, "source": copy}, target, options, chooser)
        return planned._replace(steps=reorder_steps({"source": source, "destination": copy}, target) + planned.steps)
    folds = problem.transposed and any(axis.border and axis.border.repeats_cells for axis in problem.windows)
    kinds = {channels_last_in(operands[name].layout) for name in ("destination", *["residual"] * epilogue.residual)}
    is_final = epilogue != PLAIN or destination.layout.dtype != problem.types.accumulator  # No sums can be added later.
    if None in kinds or len(kinds) > 1 or (folds and is_final):
        sums = _dense_like(destination.layout, problem.types.accumulator)
        planned = plan(replace(problem, epilogue=PLAIN), {**operands, "destination": sums}, target, options, chooser)
        return planned._replace(steps=planned.steps + reorder_steps({**operands, "source": sums}, target, epilogue))

    contraction, sizes = describe(problem, operands)
    strategy = chooser(problem, contraction, sizes, target, options)
    is_free_to_choose = chooser is choose  # Another chooser insists on its strategy.
    if is_free_to_choose and _unfolds_instead(problem, operands, strategy, sizes, target, options):
        return Planned(unfolded.steps(problem, operands, target), None, "unfolded")
    steps = _steps(strategy, sizes, operands, target, is_packed=options.keeps_packed_weights)
    if isinstance(strategy, winograd.WinogradStrategy):
        steps[-1] = steps[-1]._replace(fallback=functools.partial(_without_winograd, problem, operands, target))
    return Planned(
        steps + _folding_steps(problem, operands, target) if folds else steps, strategy.packing, strategy.name
    )


def step_like(
    problem: Convolution, operands: Mapping[str, Operand], name: str, packing: Packing, target: Target
) -> Step | None:
    """Plan a section of an image with the strategy and the packed weights of the whole, unless that declines."""
    contraction, sizes = describe(problem, operands)
    alike = [
        own for own in _candidates_without_winograd(contraction, target) if (own.name, own.packing) == (name, packing)
    ]
    return (
        strategy.step(sizes, operands) if alike and (strategy := _cheapest(alike, sizes)).cycles(sizes) < inf else None
    )


def strategy_name(problem: Convolution, operands: Mapping[str, Operand], target: Target, options: Options) -> str:
    """What `plan` would choose for operands that it can take as they lie. This compiles nothing."""
    contraction, sizes = describe(problem, operands)
    strategy = choose(problem, contraction, sizes, target, options)
    return "unfolded" if _unfolds_instead(problem, operands, strategy, sizes, target, options) else strategy.name


def _unfolds_instead(
    problem: Convolution,
    operands: Mapping[str, Operand],
    strategy: Strategy,
    sizes: ImageSizes,
    target: Target,
    options: Options,
) -> bool:
    """Unfolding has no packing and several steps, so it is no `Strategy`, and challenges the best of those."""
    return not options.keeps_packed_weights and _unfolds(problem, operands["weights"], strategy, sizes, target)


def _unfolds(
    problem: Convolution,
    weights: Operand,
    other: Strategy | weight_gradient.WeightGradientStrategy,
    sizes: ImageSizes,
    target: Target,
) -> bool:
    """Whether leaving the weights where they lie beats a strategy that has to read, transpose and write them."""
    if (cycles := unfolded.cycles(problem, weights.layout, target)) == inf:
        return False
    packing = other.packing.layout.size * (2 / target.l3_bytes_a_cycle + target.copy_cycles / SQUARE_BYTES)
    return cycles < other.cycles(sizes) + packing


def _steps(
    strategy: Strategy, sizes: ImageSizes, operands: Mapping[str, Operand], target: Target, *, is_packed: bool
) -> list[Step]:
    if is_packed:
        return [strategy.step(sizes, operands)]
    packed = Operand.temporary(strategy.packing.layout)
    packing = pack_step(strategy.packing, operands["weights"], packed, target)
    return [packing, strategy.step(sizes, {**operands, "packed": packed})]


def _without_winograd(problem: Convolution, operands: Mapping[str, Operand], target: Target) -> list[Step]:
    """These steps pack the weights into a buffer, so a rare NaN does not leave a layer with another kept copy."""
    contraction, sizes = describe(problem, operands)
    return _steps(
        _cheapest(_candidates_without_winograd(contraction, target), sizes), sizes, operands, target, is_packed=False
    )


def _folding_steps(problem: Convolution, operands: Mapping[str, Operand], target: Target) -> list[Step]:
    """Compute a transposed convolution on each strip of the border, and add it to the cells repeated there."""
    source, destination = operands["source"], operands["destination"]
    borders = {2 + number: axis.border for number, axis in enumerate(problem.windows)}
    steps: list[Step] = []
    packed: dict[Packing, Operand] = {}
    for sections in border_strips(problem.windows):
        cells = [*map(range, destination.layout.shape[:2]), *(section.cells for section in sections)]
        layout = Layout.dense(tuple(map(len, cells)), problem.types.accumulator, destination.layout.order)
        own = {
            **operands,
            "source": source.section(
                [*map(range, source.layout.shape[:2]), *(section.outputs for section in sections)]
            ),
            "destination": Operand.temporary(layout),
        }
        windows = tuple(section.windows for section in sections if isinstance(section.windows, Axis))
        contraction, sizes = describe(replace(problem, windows=windows), own)
        strategy = _cheapest(_candidates_without_winograd(contraction, target), sizes)
        if strategy.packing not in packed:
            packed[strategy.packing] = Operand.temporary(strategy.packing.layout)
            steps.append(pack_step(strategy.packing, operands["weights"], packed[strategy.packing], target))
        steps.append(strategy.step(sizes, {**own, "packed": packed[strategy.packing]}))
        steps.append(strip_step(destination, own["destination"], cells, borders, target, folds=True))
    return steps


def _dense_like(layout: Layout, dtype: DType) -> Operand:
    order = order_of(len(layout.shape), channels_last=channels_last_in(layout) is not False)
    return Operand.temporary(Layout.dense(layout.shape, dtype, order))


@functools.lru_cache(maxsize=_MOST_LAYERS)
def _weight_gradient_strategy(contraction: Contraction, target: Target) -> weight_gradient.WeightGradientStrategy:
    return weight_gradient.WeightGradientStrategy(
        contraction, weight_gradient.blocking_for(contraction, target), target
    )


def weight_gradient_steps(
    problem: Convolution, image: Operand, features: Operand, gradient: Operand, target: Target
) -> list[Step]:
    """The gradient of the weights is the same for a convolution and its transpose, given the image and the features."""
    if 0 in image.layout.shape or 0 in features.layout.shape:
        return reorder_steps({"destination": gradient}, target)
    operands, steps = {"source": image, "destination": features}, []
    for name, operand in operands.items():
        if channels_last_in(operand.layout) is None:
            operands[name] = _dense_like(operand.layout, operand.layout.dtype)
            steps += reorder_steps({"source": operand, "destination": operands[name]}, target)
    contraction, sizes = describe(replace(problem, transposed=False, epilogue=PLAIN), operands)
    strategy = _weight_gradient_strategy(contraction, target)
    if _unfolds(problem, gradient, strategy, sizes, target):
        return unfolded.weight_gradient_steps(problem, image, features, gradient, target)
    return steps + strategy.steps(sizes, operands, gradient)
