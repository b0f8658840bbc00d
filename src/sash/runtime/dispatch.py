"""The native half of the thread pool: how a job's chunks are handed out.

Each thread has a share of consecutive chunks, drains it, and then takes from the others. The caller works too and
waits only for chunks that were claimed, so a worker that sleeps or is missing costs speed and never a hang.

No step relies on x86's strong ordering. The release store of a share publishes the job, and the exchange that claims a
chunk acquires it. The addition to FINISHED releases a thread's results, and the caller's load of it acquires them.
"""

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import I32, I64, POINTER
from sash.jit.values import Index, Value, as_value

ARRAYS = 4
MOST_THREADS = 1024

# A kernel is status = kernel(sizes, scratch, first task, end task, *arrays). A status other than 0 ends the job.
KERNEL_ARGUMENTS = (POINTER, POINTER, I64, I64, *[POINTER] * ARRAYS)

# A job is these 64-bit words, followed by the kernel's sizes.
KERNEL, FIRST_TASK, TASKS, CHUNKS_EACH, SCRATCH_EACH, SIZES = range(6)

# The pool's words. Those that different threads write lie 128 bytes apart.
SPACING = 16
PYTHON, BUSY, CURRENT, STATUS, FINISHED, SHARES = range(0, 6 * SPACING, SPACING)
PARALLEL, THREAD_NUMBER, TEAM, THREADS = range(BUSY + 1, BUSY + 5)  # of a pool that borrows OpenMP's threads
POOL_WORDS = SHARES + MOST_THREADS * SPACING

# A share holds its job's thread count above the chunks left, so a late worker cannot join a job with no room for it.
_THREADS_SHIFT = 32
CHUNKS_LEFT = (1 << _THREADS_SHIFT) - 1

_FULL_SYSTEM = 15  # the one option of Arm's instruction barrier


def emit(code: Builder) -> None:
    _emit_drain(code)
    _emit_work(code)
    _emit_join(code)
    _emit_run(code)


def _call_kernel(code: Builder, job: Pointer, scratch: Value, begin: Index, end: Index, arrays: list[Value]) -> Value:
    kernel, sizes = (job + KERNEL).of(POINTER).load(), (job + SIZES).address
    first = (job + FIRST_TASK).load()
    if code.target.is_arm:  # another core wrote this code and flushed the caches, but this one may have fetched ahead
        code.call(None, "llvm.aarch64.isb", as_value(code, _FULL_SYSTEM, I32))
    return code.call(I64, kernel, sizes, scratch, first + begin, first + end, *arrays)


def _emit_drain(code: Builder) -> None:
    """drain(pool, thread, threads): run chunks until none is left."""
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
    # A claimed chunk keeps the job from ending, so what is read here is that job's.
    job_address, scratch, *arrays = ((pool.of(POINTER) + (CURRENT + word)).load() for word in range(2 + ARRAYS))
    job = Pointer(job_address, I64)
    each, tasks = (job + CHUNKS_EACH).load(), (job + TASKS).load()
    chunk = (owner + 1) * each - left
    begin, end = (tasks * edge // (each * threads) for edge in (chunk, chunk + 1))
    own_scratch = Pointer(scratch, I64) + thread * (job + SCRATCH_EACH).load() // 8
    with code.when((begin < end) & (pool + STATUS).load_atomic().equals(0)):
        status = _call_kernel(code, job, own_scratch.address, begin, end, arrays)
        with code.when(~status.equals(0)):
            (pool + STATUS).store_atomic(status)


def _emit_work(code: Builder) -> None:
    """work(pool, thread, spins): serve jobs, and return after so many idle turns."""
    with code.function("work", POINTER, I64, I64) as (address, thread, spins):
        deadline = code.variable(spins)
        with code.loop(0, deadline) as turn:
            seen = (Pointer(address, I64) + (SHARES + thread * SPACING)).load_atomic()
            with code.when((seen & CHUNKS_LEFT) > 0):
                code.call(I64, "drain", address, thread, seen >> _THREADS_SHIFT)
                deadline.set(turn + spins)
            code.pause()


def _emit_join(code: Builder) -> None:
    """join(pool): what each thread of an OpenMP team does."""
    with code.function("join", POINTER) as (address,):
        pool = Pointer(address, I64)
        thread, threads = code.call(I32, (pool + THREAD_NUMBER).of(POINTER).load()).to(I64), (pool + THREADS).load()
        with code.when(thread < threads):
            code.call(I64, "drain", address, thread, threads)


def _emit_run(code: Builder) -> None:
    """status = run(pool, job, threads, scratch, *arrays). A caller that finds the pool busy works alone."""
    with code.function("run", POINTER, POINTER, I64, *[POINTER] * (1 + ARRAYS)) as arguments:
        address, job_address, threads, scratch, *arrays = arguments
        pool, job = Pointer(address, I64), Pointer(job_address, I64)
        with code.when(threads > 1), code.when((pool + BUSY).swap_if(0, 1)):
            for word, value in enumerate([job_address, scratch, *arrays]):
                (pool + (CURRENT + word)).store(value)
            (pool + STATUS).store_atomic(0)
            (pool + FINISHED).store_atomic(0)
            each = (job + CHUNKS_EACH).load()
            with code.loop(0, threads) as thread:
                (pool + (SHARES + thread * SPACING)).store_atomic(threads << _THREADS_SHIFT | each)
            for borrowed in code.cases((pool + PARALLEL).load() > 0):
                if borrowed:
                    (pool + THREADS).store(threads)
                    team = Value(code, POINTER, "@join"), address, (pool + TEAM).load().to(I32), as_value(code, 0, I32)
                    code.call(None, (pool + PARALLEL).of(POINTER).load(), *team)
                else:
                    code.call(I64, "drain", address, as_value(code, 0), threads)
            waiting = code.variable(1)
            with code.loop(0, waiting, 0):
                waiting.set((pool + FINISHED).load_atomic() < each * threads)
                code.pause()
            status = (pool + STATUS).load_atomic()
            (pool + BUSY).store_atomic(0)
            code.leave(status)
        code.leave(_call_kernel(code, job, scratch, 0, (job + TASKS).load(), arrays))
