"""Whatever happens to the code on disk costs a compile, and never a crash or a wrong answer."""

import ctypes
import os
import shutil
import stat
from dataclasses import replace

import pytest

from sash.jit import binding, cache, compiler
from sash.jit.target import current_target, host_target
from tests import ROOT
from tests.processes import finish, run, start

SCRIPT = """
from sash.jit import compiler
optimised, compiles = compiler._optimised, []
compiler._optimised = lambda *args: compiles.append(1) or optimised(*args)
assert sash.max_pool(np.arange(6.0), 2).tolist() == [1, 3, 5]
print(len(compiles))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SASH_CACHE_DIR", str(tmp_path / "code"))
    return tmp_path / "code"


@pytest.fixture
def compiles(monkeypatch):
    """Loads a function that returns a number, checks it, and tells whether that took a compile."""
    optimised, sources = compiler._optimised, []
    monkeypatch.setattr(compiler, "_optimised", lambda *args: sources.append(args) or optimised(*args))

    def load(number=7, target=None):
        sources.clear()
        source = f"define i32 @f() nounwind {{ ret i32 {number} }}"
        library = compiler.Library(f"returns {number}", lambda: source, target or current_target(), "f")
        assert ctypes.CFUNCTYPE(ctypes.c_int)(library.addresses[0])() == number
        return bool(sources)

    return load


def test_processes_share_a_cache_and_a_later_one_compiles_nothing(folder):
    for process in [start(SCRIPT) for _ in range(2)]:
        finish(process)
    assert len(list(folder.iterdir())) == 2
    assert run(SCRIPT) == "0"


def test_it_is_private_under_any_umask(folder, compiles):
    before = os.umask(0)
    try:
        compiles()
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_an_entry_that_another_user_could_have_written_is_not_run(folder, compiles, monkeypatch):
    assert [compiles(), compiles()] == [True, False]
    next(folder.iterdir()).chmod(0o666)
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert compiles()


def test_a_damaged_or_misplaced_entry_is_replaced(folder, compiles):
    compiles(8)
    other = next(folder.iterdir()).replace(folder.parent / "other").read_bytes()
    compiles()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    cut = [whole[:length] for length in (0, 9, 32, len(whole) // 2, -1)]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 97)]
    for damaged in *cut, *flipped, bytes(len(whole)), whole + b"\0", other:
        entry.write_bytes(damaged)
        assert [compiles(), compiles()] == [True, False]


def test_code_for_another_cpu_or_from_another_llvm_is_not_used(folder, compiles, monkeypatch):
    target = host_target("neon")
    for other in target, replace(target, cpu=""), replace(target, features=""), host_target("avx512"):
        assert [compiles(target=other), compiles(target=other)] == [True, False]
    monkeypatch.setattr(binding.load(), "llvm_version_info", (1, 0, 0))
    assert compiles(target=target)


def test_a_warm_start_writes_no_ir(folder):
    script = """
from sash.jit.builder import Builder
begin, modules = Builder.__init__, []
Builder.__init__ = lambda *args: modules.append(1) or begin(*args)
x, weight = np.ones((1, 32, 20, 20), np.float32), np.ones((32, 32, 3, 3), np.float32)
sash.dialects.torch.conv2d().backward(sash.max_pool(sash.conv(x, weight), 1), x, weight)
print(len(modules))
"""
    assert int(run(script)) > 0
    assert run(script) == "0"


def test_a_change_to_any_generator_changes_the_key(folder, tmp_path):
    package = shutil.copytree(ROOT / "src/sash", tmp_path / "sash", ignore=shutil.ignore_patterns("__pycache__"))
    assert [run(SCRIPT, PYTHONPATH=str(tmp_path)) for _ in range(2)] == ["2", "0"]
    for name in "pooling/strategies/fused/bands.py", "convolution/microkernel.py", "copying/strips.py", "epilogue.py":
        with (package / name).open("a") as file:
            file.write("# changed")
        assert run(SCRIPT, PYTHONPATH=str(tmp_path)) == "2", name


def test_the_key_covers_every_file_that_writes_code():
    package = ROOT / "src/sash"
    writers = {path for path in package.rglob("*.py") if "sash.jit.builder" in path.read_text()}
    assert len(writers) > 30
    assert not writers - {path for pattern in compiler._SOURCES for path in package.glob(pattern)}


@pytest.mark.parametrize("path", ["file/code", "~no such user/code"])
def test_a_folder_that_cannot_be_made_leaves_nothing_behind(path, tmp_path, compiles, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SASH_CACHE_DIR", path)
    assert [compiles(), compiles()] == [True, True]
    assert os.listdir() == ["file"]


def test_a_write_that_fails_half_way_leaves_nothing_behind(folder):
    assert run(f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)){SCRIPT}") == "2"
    assert not list(folder.iterdir())


def test_it_is_bounded(folder, compiles, monkeypatch):
    compiles()
    monkeypatch.setattr(cache, "CAPACITY", 4 * cache.usage()[1])
    for number in range(400):
        cache.write(str(number), bytes(cache.CAPACITY // 4))
        assert cache.usage()[0] <= 4


def test_small_entries_seldom_list_the_folder(folder, monkeypatch):
    prunings = []
    monkeypatch.setattr(cache, "CAPACITY", 64 * 100 * 1000)
    monkeypatch.setattr(cache, "prune", prunings.append)
    for number in range(1000):
        cache.write(str(number), bytes(1000))
    assert 5 <= len(prunings) <= 20


def test_pruning_keeps_the_newest_entries_and_other_files(folder):
    for age, key in enumerate("abc"):
        cache.write(key, bytes(68))
        os.utime(folder / f"{key}.kernel", (0, 100 - age))
    (folder / "notes.txt").write_text("mine")
    cache.prune(250)
    assert sorted(path.name for path in folder.iterdir()) == ["a.kernel", "b.kernel", "notes.txt"]
