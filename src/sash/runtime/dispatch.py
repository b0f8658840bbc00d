"""The native half of the thread pool: how the tasks of one step are handed out.

Tasks are grouped into chunks. Each thread has a share of consecutive chunks, drains it, and then takes from the others.
The caller works too and waits only for chunks that were claimed, so a worker that sleeps or is missing costs speed and
never a hang.

Nothing relies on x86's strong ordering. The release store of a share publishes the step, and the exchange that claims a
chunk acquires it. The addition to FINISHED releases a thread's results, and the caller's load of it acquires them.
"""

from typing import NamedTuple

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import I32, I64, POINTER
from sash.jit.values import Index, Value, as_value

MOST_THREADS = 1024

# A kernel is status = kernel(parameters, step's arguments, operand table, scratch, first task, end task). A status
# other than 0 ends the step.
KERNEL_ARGUMENTS = (POINTER, POINTER, POINTER, POINTER, I64, I64)

# The pool's words. Those that different threads write lie 128 bytes apart.
SPACING = 16
PYTHON, BUSY, CURRENT, STATUS, FINISHED, SHARES = range(0, 6 * SPACING, SPACING)
WANTED = BUSY + 1  # So many threads keep spinning between the steps of the program that holds the pool.
PARALLEL, THREAD_NUMBER, TEAM = range(BUSY + 2, BUSY + 5)  # These serve a pool that borrows OpenMP's threads.
POOL_WORDS = SHARES + MOST_THREADS * SPACING

# A share holds its step's thread count above the chunks left, so a late worker cannot join a step with no room for it.
_THREADS_SHIFT = 32
CHUNKS_LEFT = (1 << _THREADS_SHIFT) - 1

_FULL_SYSTEM = 15  # This is the one option of Arm's instruction barrier.


class Launch(NamedTuple):
    """Consecutive tasks of one step, and all that a thread needs to run some of them. Addresses are integers."""

    function: Value  # The kernel's address lies here, and its parameters follow.
    arguments: Value
    operands: Value
    scratch: Value
    scratch_pitch: Value  # Each thread's scratch starts so many bytes after the one before.
    first_task: Value
    tasks: Value
    chunks_each: Value

    def call(self, code: Builder, thread: Index, begin: Index, end: Index) -> Value:
        function = code.pointer(self.function, POINTER)
        addresses = self.arguments, self.operands, self.scratch + self.scratch_pitch * thread
        if code.target.is_arm:  # Another core wrote this code and flushed the caches, but this one may fetch ahead.
            code.call(None, "llvm.aarch64.isb", as_value(code, _FULL_SYSTEM, I32))
        pointers = (code.pointer(address).address for address in addresses)
        tasks = self.first_task + begin, self.first_task + end
        return code.call(I64, function.load(), (function + 1).address, *pointers, *tasks)


def emit(code: Builder) -> None:
    _emit_drain(code)
    _emit_work(code)


def share_out(code: Builder, pool: Pointer, launch: Launch, threads: Value) -> Value:
    """Run the tasks on a pool that the caller holds, wait for them all, and give their status."""
    for word, value in enumerate(launch):
        (pool + (CURRENT + word)).store(value)
    (pool + STATUS).store_atomic(0)
    (pool + FINISHED).store_atomic(0)
    with code.loop(0, threads) as thread:
        (pool + (SHARES + thread * SPACING)).store_atomic(threads << _THREADS_SHIFT | launch.chunks_each)
    code.call(I64, "drain", pool.address, as_value(code, 0), threads)
    waiting = code.variable(1)
    with code.loop(0, waiting, 0):
        waiting.set((pool + FINISHED).load_atomic() < launch.chunks_each * threads)
        code.pause()
    return (pool + STATUS).load_atomic()


def _emit_drain(code: Builder) -> None:
    """drain(pool, thread, threads) runs chunks until none is left."""
    with code.function("drain", POINTER, I64, I64) as (address, thread, threads):
        pool, finished = Pointer(address, I64), code.variable(0)
        with code.loop(0, threads) as turn:
            owner = (thread + turn) % threads
            share, more = pool + (SHARES + owner * SPACING), code.variable(1)
            with code.loop(0, more, 0):
                seen = share.load_atomic()
                left = seen & CHUNKS_LEFT
                claimable = (left > 0) & (seen >> _THREADS_SHIFT).equals(threads)
                more.set(claimable)
                with code.when(claimable), code.when(share.swap_if(seen, seen - 1)):
                    _emit_chunk(code, pool, thread, threads, owner, left)
                    finished.set(finished.get() + 1)
        with code.when(finished.get() > 0):
            (pool + FINISHED).update_atomic("add", finished.get())


def _emit_chunk(code: Builder, pool: Pointer, thread: Value, threads: Value, owner: Value, left: Value) -> None:
    # A claimed chunk keeps the step from ending, so what is read here is that step's.
    launch = Launch(*((pool + (CURRENT + word)).load() for word in range(len(Launch._fields))))
    chunk = (owner + 1) * launch.chunks_each - left
    begin, end = (launch.tasks * edge // (launch.chunks_each * threads) for edge in (chunk, chunk + 1))
    with code.when((begin < end) & (pool + STATUS).load_atomic().equals(0)):
        status = launch.call(code, thread, begin, end)
        with code.when(~status.equals(0)):
            (pool + STATUS).store_atomic(status)


def _emit_work(code: Builder) -> None:
    """work(pool, thread, spins) serves steps, and returns after so many turns in which no program wanted it."""
    with code.function("work", POINTER, I64, I64) as (address, thread, spins):
        pool, deadline = Pointer(address, I64), code.variable(spins)
        with code.loop(0, deadline) as turn:
            seen = (pool + (SHARES + thread * SPACING)).load_atomic()
            with code.when((seen & CHUNKS_LEFT) > 0):
                code.call(I64, "drain", address, thread, seen >> _THREADS_SHIFT)
                deadline.set(turn + spins)
            with code.when(turn + 1 >= deadline.get()), code.when(thread < (pool + WANTED).load_atomic()):
                deadline.set(turn + spins)
            code.pause()
