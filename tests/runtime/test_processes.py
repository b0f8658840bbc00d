"""Signals, forks, exits and the address space: each in a process of its own."""

import sys

import pytest

from tests.processes import run

linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, or relies on how Linux places mappings")

# Each takes many seconds, on little memory.
LONG_CALLS = {
    "pooling": """
x = np.ones((40,) * 4, np.float32)
call = lambda out: sash.sum_pool(x, (39,) * 4, stride=1, padding=38, dilation=(1, 1, 2, 1), out=out)
out = np.full((78, 78, 40, 78), np.nan, np.float32)
""",
    "convolution": """
x, weight = np.ones((1, 64, 300, 300), np.float32), np.ones((64, 64, 31, 31), np.float32)
call = lambda out: sash.conv(x, weight, out=out)
out = np.full((1, 64, 270, 270), np.nan, np.float32)
""",
}


@pytest.mark.parametrize(("name", "threads"), [("pooling", "1"), ("convolution", "3")])
def test_ctrl_c_stops_a_long_call_and_nothing_writes_after_it(name, threads):
    script = """
import signal
def interrupt():
    while np.isnan(out.flat[0]):
        time.sleep(0.005)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits that it is ignored
threading.Thread(target=interrupt).start()
try:
    call(out)
except KeyboardInterrupt:
    left = np.isnan(out).sum()
    assert (sash.sum_pool(np.ones((8, 16, 60, 60), np.float32), 3) == 9).all()
    print(left > out.size / 2, np.isnan(out).sum() == left, sum(t.name == "sash" for t in threading.enumerate()) + 1)
"""
    assert run(LONG_CALLS[name] + script, SASH_NUM_THREADS=threads) == f"True True {threads}"


def test_interrupts_at_any_moment_leave_the_pool_whole():
    script = """
import signal
from sash.runtime.threads import pool
x, caught, armed = np.ones((4, 16, 60, 60), np.float32), 0, []
sash.sum_pool(x, 2)
signal.signal(signal.SIGALRM, lambda *_: armed and armed.pop() and signal.default_int_handler(*_))
signal.setitimer(signal.ITIMER_REAL, 1e-4, 137e-6)
while caught < 300:
    time.sleep(caught % 2 * 5e-4)  # so that the workers must be woken
    try:
        armed.append(True)
        while True:
            sash.sum_pool(x, 2)
    except KeyboardInterrupt:
        caught += 1
signal.setitimer(signal.ITIMER_REAL, 0)
while pool()._awake != {0}:
    time.sleep(0.01)
woken, work = set(), pool()._work
pool()._work = lambda address, thread, spins: woken.add(thread) or work(address, thread, spins)
while woken != {1, 2}:
    assert (sash.sum_pool(x, 2) == 4).all()
print("whole")
"""
    assert run(script) == "whole"


def test_a_forked_child_has_a_pool_of_its_own():
    script = """
x = np.ones((8, 16, 60, 60), np.float32)
sash.sum_pool(x, 2)
if os.fork() == 0:
    os._exit(int((sash.sum_pool(x, 3) != 9).any() or threading.active_count() != 2))
print(os.wait()[1])
"""
    assert run(script, SASH_NUM_THREADS="2") == "0"


@pytest.mark.parametrize("module", ["sash.functional", "llvmlite"])
def test_a_fork_while_another_thread_imports_compiles_and_runs(module, tmp_path):
    script = f"""
import signal
x = np.ones((8, 16, 60, 60), np.float32)
def check(k):
    return (sash.sum_pool(x, k) == k * k).all()

busy = threading.Thread(target=lambda: [check(k) for k in [2, 3, 4] + [4] * 200])
busy.start()
while {module!r} not in sys.modules:
    time.sleep(0.001)
children = 0
while children < 6:
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(int(not check(2)))
    children += 1
    time.sleep(0.02)
print({{os.wait()[1] for _ in range(children)}})
"""
    assert run(script, SASH_CACHE_DIR=str(tmp_path)) == "{0}"


def test_importing_sash_is_enough_to_reach_a_dialect():
    assert run("print(sash.dialects.torch.max_pool1d(2).output_shape((1, 8)))") == "(1, 4)"


def test_a_spawned_process_takes_an_operation():
    script = """
import multiprocessing
op, x = sash.dialects.plain.sum_pool(2), np.ones((8, 16, 60, 60), np.float32)
y = op(x)
with multiprocessing.get_context("spawn").Pool(1) as other:
    print((other.apply(op, [x]) == y).all())
"""
    assert run(script) == "True"


@pytest.mark.parametrize("window", ["2", "2 + turn"], ids=["running", "compiling"])
def test_exit_while_other_threads_are_busy(window, tmp_path):
    script = f"""
x, started = np.ones((8, 16, 200, 200), np.float32), threading.Event()
def keep_busy():
    for turn in range(10**9):
        sash.sum_pool(x, {window})
        started.set()

for _ in range(2):
    threading.Thread(target=keep_busy, daemon=True).start()
started.wait()
time.sleep(0.03)
print("done")
"""
    assert run(script, SASH_CACHE_DIR=str(tmp_path)) == "done"


@linux
def test_idle_workers_never_wake():
    script = """
from pathlib import Path
def switches():
    workers = [thread.native_id for thread in threading.enumerate() if thread.name == "sash"]
    lines = [line for worker in workers for line in Path(f"/proc/self/task/{worker}/status").read_text().splitlines()]
    return [line for line in lines if "ctxt_switches" in line or line.startswith("State")]

sash.sum_pool(np.ones((8, 16, 60, 60), np.float32), 2)
before = None
while before != (before := switches()) or str(before).count("sleeping") < 2:
    time.sleep(0.1)
time.sleep(1)
print(len(before), switches() == before)
"""
    assert run(script) == "6 True"


@linux
def test_code_loads_when_the_free_pages_lie_gigabytes_apart():
    script = """
import ctypes, mmap
from sash.jit.compiler import Library
from sash.jit.target import current_target
source = "define double @f(double %x) nounwind { %y = fadd double %x, 1.25  ret double %y }"
first = Library(source, lambda: source, current_target(), "f")
large, pages = np.frombuffer(mmap.mmap(-1, 5 * 2**30, mmap.MAP_PRIVATE, mmap.PROT_READ)), []
while len(pages) < 30_000 and (not pages or pages[-1].ctypes.data > large.ctypes.data):
    pages.append(np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE)))
del pages[0]
second = Library(source, lambda: source, current_target(), "f")
print(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(second.addresses[0])(1))
"""
    assert run(script) == "2.25"


@pytest.mark.parametrize(("own", "shared", "expected"), [("3", "5", "3"), ("", "5,2", "5")])
def test_the_number_of_threads_follows_the_environment(own, shared, expected):
    assert run("print(sash.get_num_threads())", SASH_NUM_THREADS=own, OMP_NUM_THREADS=shared) == expected
