"""The microkernel: a tile of accumulators stays in registers while the input and a panel of weights stream past.

                        one step of the packed weights
                      +----------+----------+
                      | vector 0 | vector 1 |
                      +----------+----------+
    input[row 0] ---> |   acc    |   acc    |      Each step loads the weights' vectors once, broadcasts one input
    input[row 1] ---> |   acc    |   acc    |      for each row, and makes rows * vectors multiply-adds.
        ...           |   ...    |   ...    |

In GEMM's terms, a row is an output position (M), a lane is a filter (N), and a *step* is one channel of one tap (K),
or with a dot product one word of k channels. The rows need not be evenly spaced, because an indirection buffer gives
the offset of each. The steps come in *runs*, as in oneDNN's batch-reduce GEMM: a run is one tap, or several whose cells
follow each other in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sash.codegen.epilogue import EpilogueOperands, TypedEpilogue
from sash.codegen.records import Records
from sash.codegen.schedule import Routine
from sash.jit.builder import Builder, Variable
from sash.jit.memory import Pointer
from sash.jit.products import Products, multiply_add
from sash.jit.target import Target
from sash.jit.types import I32, I64, Type
from sash.jit.values import Index, Value, as_value, constant, divide_up, maximum, minimum
from sash.runtime.memory import CACHE_LINE

LONGEST_CHAIN = 640  # Rounding errors grow with the additions into one register, so a call makes at most so many.

# What lies in the lanes decides which operand is broadcast: the input with filters, the weight with cells, or neither.
LanesHold = Literal["filters", "groups", "cells", "channels"]

# For each number of registers, the rows of a tile by its vectors. Each leaves a register for every vector of weights
# and one for an input, and has at least the 8 accumulators that hide the latency of two FMA units. More than 8 rows
# would not leave an integer register for each row's address.
_ROWS = {16: {1: 8, 2: 6, 3: 4}, 32: {1: 8, 2: 8, 3: 8, 4: 6}}
USUAL_ROWS = 6  # The widest tiles have so many, and estimates assume it.


@dataclass(frozen=True, slots=True)
class RegisterTile:
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def starts(self) -> range:
        """The first lane of each vector."""
        return range(0, self.width, self.lanes)


def register_tiles(products: Products, target: Target, lanes: int) -> dict[int, RegisterTile]:
    """The tiles that fit, by their vectors. Without a fused multiply-add, the product takes a register too."""
    free = target.registers - (1 if products.is_fused(target) else 2)
    shapes = _ROWS[target.registers].items()
    return {vectors: RegisterTile(rows, vectors, lanes) for vectors, rows in shapes if (rows + 1) * vectors <= free}


def steps_unrolled(products: Products, target: Target) -> int:
    """Except on x86 with FMA, LLVM would load the later steps' operands early, and spill the accumulators."""
    return 4 if target.is_x86 and products.is_fused(target) else 1


class Accumulators:
    """A register tile of sums, which start at zero."""

    def __init__(self, code: Builder, products: Products, rows: int, vectors: int, lanes: int) -> None:
        self._products, zero = products, constant(code, products.accumulator.by(lanes), 0)
        self.rows: list[list[Variable]] = [[code.variable(zero) for _ in range(vectors)] for _ in range(rows)]

    def add(self, other: "Accumulators") -> None:
        for totals, parts in zip(self.rows, other.rows, strict=True):
            for total, part in zip(totals, parts, strict=True):
                total.set(total.get() + part.get())

    def add_products(self, row: int, factor: Value, vectors: Sequence[Value]) -> None:
        """Add factor * vector to each accumulator of the row. A scalar factor is broadcast."""
        factor = factor.splat(vectors[0].lanes)
        for total, vector in zip(self.rows[row], vectors, strict=True):
            total.set(multiply_add(self._products, factor, vector, total.get()))


class Run(NamedTuple):
    """Consecutive taps of the packed kernel whose inputs follow each other at the same pitch as their channels."""

    first_tap: Index
    taps: Index


class Upcoming(NamedTuple):
    """The part of a later call's weights that one register tile prefetches during one run."""

    address: Variable
    bytes_a_step: Index


class MicrokernelCall(NamedTuple):
    input: Pointer
    weights: Pointer
    accumulators: Pointer
    rows: Index
    input_rows: Pointer  # These two are indirection buffers, with an offset for each row, in elements.
    accumulator_rows: Pointer
    run_count: Index
    runs: Pointer
    run_offsets: Pointer  # This says where each run starts, from the row's own place in the input.
    steps: Index  # Each tap has so many.
    input_pitch: Index  # These two lead from step to step. Only a strided microkernel reads them.
    weights_pitch: Index
    adds: Index  # If this is 0, the accumulators in memory are overwritten. Otherwise they are added to.
    padding: Index  # This is the word that stands for zero, if the inputs are bytes.
    # These serve a microkernel with an epilogue. It applies that if `finishes` says that the sums are complete.
    finishes: Index
    first_channel: Index
    destination: Pointer  # These two are read only if the destination has another type than the sums.
    destination_rows: Pointer
    residual_offset: Index
    residual_rows: Pointer
    operands: EpilogueOperands
    upcoming_weights: Pointer  # A later call multiplies by this panel, so each register tile prefetches a part of it.


@dataclass(frozen=True)
class Microkernel(Routine):
    """Multiplies all the rows of an indirection buffer by one panel."""

    Call = MicrokernelCall

    products: Products
    tile: RegisterTile
    lanes_hold: LanesHold = "filters"
    strided: bool = False  # If not, the inputs of a run are adjacent and the weights are packed.
    has_remainder: bool = True  # If not, every run is a whole number of unrolled loops, which frees some registers.
    # If a tile's vectors are separate panels, they lie so far apart in the weights and in the accumulators.
    vector_pitches: tuple[Index, Index] | None = None
    fetches_upcoming: bool = False  # This hides the wait for weights that come from memory, and costs others 5%.
    weights_ahead: int = 0  # This many elements ahead, its own weights are prefetched. It pays if the rows are few.
    epilogue: TypedEpilogue | None = None  # This is for a microkernel that writes the destination itself.

    @property
    def element(self) -> Type:
        return self.products.accumulator

    @property
    def heights(self) -> tuple[int, ...]:
        """Tiles of two heights cover any even number of rows, so at most one row is wasted."""
        return (self.tile.rows, self.tile.rows - 2) if self.tile.rows >= 6 else (self.tile.rows,)

    def emit(self, code: Builder, call: MicrokernelCall) -> None:
        tall, *shorter = self.heights
        ends = [call.rows]
        if shorter:  # Each short tile takes two rows off what whole tall ones would overshoot by.
            overshoot = (tall - 1) - (call.rows + (tall - 1)) % tall
            ends.insert(0, maximum(call.rows - overshoot // 2 * shorter[0], 0))
        next_row = code.variable(0)
        panel_bytes, tiles = self.tile.width * self.element.bytes, divide_up(call.rows, tall)
        share, part = minimum(divide_up(panel_bytes, tiles), CACHE_LINE), code.variable(0)
        starts = self._sums_of_padding(code, call) if self.products.input.bytes == 1 else []
        for height, end in zip(self.heights, ends, strict=True):
            with code.loop(next_row.get(), end, height) as first:
                next_row.set(first + height)
                if self.epilogue:
                    self._claim_results(call, first, height)
                accumulators = Accumulators(code, self.products, height, self.tile.vectors, self.tile.lanes)
                for row in accumulators.rows:
                    for total, start in zip(row, starts, strict=False):
                        total.set(start.load(self.tile.lanes))
                inputs = [call.input.of(self.products.input) + own for own in entries(call.input_rows, first, height)]
                with code.loop(0, call.run_count) as number:
                    run = Records(code, Run, call.runs)[number]
                    skipped = (run.first_tap * panel_bytes + part.get() * run.taps) * call.steps
                    upcoming = Upcoming(code.variable(call.upcoming_weights.as_integer() + skipped), share)
                    self.multiply_run(code, call, accumulators, inputs, run, _entry(call.run_offsets, number), upcoming)
                part.set(part.get() + share)
                self.store(code, call, accumulators, first)

    def _sums_of_padding(self, code: Builder, call: MicrokernelCall) -> list[Pointer]:
        """Bytes are multiplied as they are, so each sum starts at minus what their zero point will add to it.

        That takes one more row, and unlike a correction in the bias, it is right for any phase and any set of taps.
        """
        tile = self.tile
        sums, weights = Accumulators(code, self.products, 1, tile.vectors, tile.lanes), call.weights.of(self.element)
        with code.when(call.padding > 0), code.loop(0, call.run_count) as number:
            run = Records(code, Run, call.runs)[number]
            with code.loop(run.first_tap * call.steps, (run.first_tap + run.taps) * call.steps) as step:
                vectors = [(weights + (step * tile.width + lane)).load(tile.lanes) for lane in tile.starts]
                sums.add_products(0, as_value(code, call.padding, I32), vectors)
        room = code.stack(tile.width // 2).of(self.element)  # The tile leaves no register for them.
        for lane, total in zip(tile.starts, sums.rows[0], strict=True):
            (room + lane).store(0 - total.get())
        return [room + lane for lane in tile.starts]

    def _results(self, call: MicrokernelCall, first: Index, height: int) -> list[Pointer]:
        """Where each row of a register tile starts in the destination."""
        assert self.epilogue
        element = self.epilogue.destination
        if element == self.element:
            return [call.accumulators.of(element) + own for own in entries(call.accumulator_rows, first, height)]
        return [call.destination.of(element) + own for own in entries(call.destination_rows, first, height)]

    def _claim_results(self, call: MicrokernelCall, first: Index, height: int) -> None:
        """The destination may lie in another core's cache. Asking for it now hides the wait behind the sums."""
        for row in self._results(call, first, height):
            for lane in range(0, self.tile.width, CACHE_LINE // row.element.bytes):
                (row + lane).prefetch(to_write=True)

    def multiply_run(
        self,
        code: Builder,
        call: MicrokernelCall,
        accumulators: Accumulators,
        inputs: Sequence[Pointer],
        run: Run,
        offset: Index,
        upcoming: Upcoming,
    ) -> None:
        packed_pitch = 1 if self.lanes_hold == "cells" else self.tile.width
        k = self.products.k
        input_pitch, weights_pitch = (call.input_pitch, call.weights_pitch) if self.strided else (k, packed_pitch)
        steps, unroll = run.taps * call.steps, 1 if self.strided else steps_unrolled(self.products, code.target)
        weights = call.weights.of(self.element) + run.first_tap * call.steps * weights_pitch
        has_remainder = self.has_remainder and unroll > 1
        steady = steps // unroll * unroll if has_remainder else steps
        for count, begin, end in [(unroll, 0, steady), (1, steady, steps)][: 1 + has_remainder]:
            with code.loop(begin, end, count) as first:
                own_inputs = [row + (offset + first * input_pitch) for row in inputs]
                own_weights = weights + first * weights_pitch
                for step in range(count):
                    if self.fetches_upcoming:
                        code.pointer(upcoming.address.get()).prefetch(level=2)
                        upcoming.address.set(upcoming.address.get() + upcoming.bytes_a_step)
                    self._step(accumulators, [row + step * k for row in own_inputs], own_weights + step * packed_pitch)

    def _step(self, accumulators: Accumulators, inputs: Sequence[Pointer], weights: Pointer) -> None:
        lanes, width = self.tile.lanes, self.tile.width
        if self.lanes_hold == "cells":
            vectors = [weights.load().splat(lanes)]
        else:
            pitch = self.vector_pitches[0] if self.vector_pitches else lanes
            vectors = [(weights + vector * pitch).load(lanes) for vector in range(self.tile.vectors)]
        for lane in range(0, width if self.weights_ahead else 0, CACHE_LINE // self.element.bytes):
            (weights + (lane + self.weights_ahead)).prefetch()
        for row, place in enumerate(inputs):
            if self.products.k > 1:
                accumulators.add_products(row, place.load(self.products.k).bits_as(self.element).lane(0), vectors)
            else:
                accumulators.add_products(row, place.load(0 if self.lanes_hold == "filters" else lanes), vectors)

    def store(self, code: Builder, call: MicrokernelCall, accumulators: Accumulators, first: Index) -> None:
        """Every load comes before any store, because a tile that passes the last row has that row again."""
        lanes, height = self.tile.lanes, len(accumulators.rows)
        starts = [call.accumulators.of(self.element) + own for own in entries(call.accumulator_rows, first, height)]
        pitch = self.vector_pitches[1] if self.vector_pitches else lanes
        tile = [
            (row, vector * pitch, total)
            for row, own in enumerate(accumulators.rows)
            for vector, total in enumerate(own)
        ]
        with code.when(call.adds > 0):
            for row, lane, total in tile:
                total.set(total.get() + (starts[row] + lane).load(lanes))
        for finishes in code.cases(call.finishes > 0 if self.epilogue else False):
            if finishes:
                self._finish(call, accumulators, first)
                continue
            for row, lane, total in tile:
                (starts[row] + lane).store(total.get())

    def _finish(self, call: MicrokernelCall, accumulators: Accumulators, first: Index) -> None:
        """Write complete sums through the epilogue. They are stored last, or LLVM would load the bias for each row."""
        assert self.epilogue
        height, results = len(accumulators.rows), []
        for totals, residual in zip(accumulators.rows, entries(call.residual_rows, first, height), strict=True):
            for lane, total in zip(self.tile.starts, totals, strict=True):
                place = call.first_channel + lane, call.residual_offset + residual + lane
                values = self.epilogue.apply(call.operands, total.get(), *place, lanes_are_channels=True)
                results.append(self.epilogue.rounded(values))
        places = [row + lane for row in self._results(call, first, height) for lane in self.tile.starts]
        for own, values in zip(places, results, strict=True):
            own.store(values)


def _entry(offsets: Pointer, number: Index) -> Value:
    return (offsets.of(I64) + number).load()


def entries(offsets: Pointer, first: Index, count: int) -> list[Value]:
    start = offsets.of(I64) + first
    return [(start + number).load() for number in range(count)]
