"""`sash run` on files that it streams, and a cluster of processes."""

import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from distributed import Client, LocalCluster

import sash
from sash import errors
from sash.cli import blocks, drafts, main, zarrs
from sash.cli.calls import parse_call
from sash.cli.commands import run
from sash.cli.files import NpyFile
from tests.cli.test_commands import fail, folder, succeed  # noqa: F401

X = np.random.default_rng(0).integers(-9, 9, (2, 37, 41)).astype(np.float32)


@pytest.fixture(autouse=True)
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(run, "STREAMED_FROM_BYTES", 0)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(blocks, "_SHORTEST_READ", 16)
    monkeypatch.setattr(zarrs, "_SMALLEST_KEPT", 300)  # all chunks here but those of "v2"


def save_zarr(path, x=X, **options):
    zarr.create_array(path, data=x, **{"chunks": (1, 10, 8)[-x.ndim :], **options})


def read(path):
    return zarr.open_array(path, mode="r")[...] if os.path.isdir(path) else np.load(path)


SAVED = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "big-endian.npy": lambda path, x: np.save(path, x.astype(">f4")),
    "v3.zarr": save_zarr,
    "sharded.zarr": lambda path, x: save_zarr(path, x, shards=(2, 20, 16)),
    "v2": lambda path, x: save_zarr(path, x.astype(">f4"), zarr_format=2, order="F", chunks=(1, 8, 8)),
}


@pytest.mark.parametrize("call", ["sum_pool(1)", "max_pool(1, return_indices=True)", "correlate()"])
def test_a_result_of_a_wider_type_counts_as_large(call, monkeypatch):
    np.save("in.npy", np.ones((40, 50), np.uint8))
    np.save("kernel.npy", [[1]])
    files = [NpyFile.open(Path(name)) for name in ["in.npy", "kernel.npy"][: 1 + (call == "correlate()")]]
    monkeypatch.setattr(run, "STREAMED_FROM_BYTES", 10_000)
    assert run._is_large(parse_call(call), files)
    assert not run._is_large(parse_call("max_pool(1)"), files[:1])


def test_a_filter():
    kernel = np.arange(15).reshape(3, 5) % 4
    save_zarr("in.zarr")
    np.save("kernel.npy", kernel)
    succeed("run", 'correlate(x, k, padding="same", border="wrap")', "in.zarr", "kernel.npy", "-o", "out.npy")
    np.testing.assert_array_equal(
        read("out.npy"), sash.correlate(X, kernel, padding="same", border="wrap"), strict=True
    )


@pytest.mark.parametrize("output", ["out.npy", "out.zarr"])
@pytest.mark.parametrize("name", SAVED)
def test_files_as_they_are_saved(name, output):
    SAVED[name](name, X)
    succeed("run", "max_pool(3, stride=2, padding=1)", name, "-o", output)
    np.testing.assert_array_equal(read(output), sash.max_pool(X, 3, stride=2, padding=1), strict=True)
    assert os.path.exists("out.zarr/.zarray") == ((name, output) == ("v2", "out.zarr"))


@pytest.mark.parametrize(
    ("call", "weight"),
    [
        ("adaptive_max_pool(1)", None),
        ("adaptive_max_pool((5, 7))", None),
        ("sum_pool(2, padding=30)", None),
        ("conv(padding='same')", (3, 2, 3, 3)),
        ("conv_transpose(stride=2)", (2, 1, 3, 3)),
    ],
)
def test_operations(call, weight):
    arrays = [X] + ([np.ones(weight, np.float32)] if weight else [])
    for number, array in enumerate(arrays):
        np.save(f"{number}.npy", array)
    succeed("run", call, *["0.npy", "1.npy"][: len(arrays)], "-o", "out.zarr")
    np.testing.assert_array_equal(read("out.zarr"), sash.reference.evaluate(parse_call(call), *arrays), strict=True)


@pytest.mark.parametrize("swaps", [True, False])
def test_an_output_replaces_its_input(monkeypatch, swaps):
    if not swaps:
        monkeypatch.setattr(drafts, "_RENAME_EXCHANGE", 1)  # RENAME_NOREPLACE, which fails as a lack of support does
    save_zarr("x.zarr")
    succeed("run", "max_pool(2, return_indices=True)", "x.zarr", "-o", "x.zarr", "-o", "at.npy")
    succeed("run", "max_unpool(2, size=(37, 41))", "x.zarr", "at.npy", "-o", "at.npy")
    values, indices = sash.max_pool(X, 2, return_indices=True)
    np.testing.assert_array_equal(read("x.zarr"), values)
    np.testing.assert_array_equal(read("at.npy"), sash.max_unpool(values, indices, 2, size=(37, 41)))
    assert sorted(os.listdir()) == ["at.npy", "in.npy", "out.npy", "x.zarr"]


def test_empty_arrays_and_single_numbers():
    np.save("in.npy", np.ones((0, 4, 6)))
    for output in "a.zarr", "a.npy":
        succeed("run", "max_pool(2)", "in.npy", "-o", output)
        assert read(output).shape == (0, 2, 3)
    np.save("in.npy", 1.0)
    assert "a single number" in fail("run", "max_pool(2)", "in.npy", "-o", "out.npy")


def test_groups():
    zarr.create_group("g.zarr", zarr_format=2).create_group("cells").create_array("0", data=X)
    assert "its arrays: g.zarr/cells/0." in fail("run", "max_pool(2)", "g.zarr", "-o", "out.npy")
    assert "a Zarr group" in fail("run", "max_pool(2)", "g.zarr/cells/0", "-o", "g.zarr")
    succeed("run", "max_pool((1,))", "in.npy", "-o", "g.zarr/cells/1")
    assert zarr.open_group("g.zarr")["cells/1"][...].tolist() == [[1, 5, 2, 4, 3]]


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_consolidated_metadata_follows(version):
    zarr.create_group("g.zarr", zarr_format=version, attributes={"unit": "nm"}).create_group("cells")
    for group in "g.zarr/cells", "g.zarr":
        zarr.consolidate_metadata(group)
    np.save("in.npy", X)
    for window in 2, 4:  # a new member, and then one of another shape
        succeed("run", f"max_pool({window})", "in.npy", "-o", "g.zarr/cells/1")
        for array in zarr.open_consolidated("g.zarr")["cells/1"], zarr.open_consolidated("g.zarr/cells")["1"]:
            np.testing.assert_array_equal(array[...], sash.max_pool(X, window))
    assert zarr.open_consolidated("g.zarr").attrs["unit"] == "nm"


@pytest.mark.parametrize(("made", "output"), [("out.zarr", "out.zarr"), ("levels.zarr", "levels.zarr/0")])
def test_a_folder_made_beforehand(made, output):
    Path(made).mkdir()
    succeed("run", "max_pool((1,))", "in.npy", "-o", output)
    assert zarr.open_array(output)[...].tolist() == [[1, 5, 2, 4, 3]]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("at.TIF", "not .TIF"),
        ("at.zarr.zip", "not .zip"),
        ("new.zarr/0", "there is no folder"),
        ("x.zarr/at.npy", "inside a Zarr array"),
        ("x.zarr/c/0/0/0", "inside a Zarr array"),
    ],
)
def test_outputs_that_could_not_be_read_back(second, message):
    save_zarr("x.zarr")
    assert message in fail("run", "max_pool(2, return_indices=True)", "x.zarr", "-o", "x.zarr", "-o", second)
    np.testing.assert_array_equal(read("x.zarr"), X)


def test_inputs_of_other_formats():
    save_zarr("x.zarr")
    for name in "x.zarr/zarr.json", shutil.make_archive("x.zarr", "zip", "x.zarr"):
        assert "is not a .npy file. Unpack" in fail("run", "max_pool(2)", name, "-o", "out.npy")


def test_an_output_larger_than_the_disk(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "148 bytes, and the disk has 100 free" in fail("run", "max_pool(1)", "in.npy", "-o", "out.npy")


def test_other_folders_are_neither_read_nor_replaced():
    Path("notes.zarr").mkdir()
    Path("notes.zarr/thesis").write_text("years")
    assert "not a Zarr array" in fail("run", "max_pool(1)", "notes.zarr", "-o", "out.npy")
    assert "not a Zarr array" in fail("run", "max_pool(1)", "in.npy", "-o", "notes.zarr")
    assert os.listdir("notes.zarr") == ["thesis"]


def test_damaged_zarr():
    save_zarr("x.zarr")
    Path("x.zarr/c/1/2/3").write_bytes(b"damaged")
    assert "cannot load" in fail("run", "max_pool(2)", "x.zarr", "-o", "out.npy")
    Path("x.zarr/zarr.json").write_text("{")
    assert "cannot load" in fail("run", "max_pool(2)", "x.zarr", "-o", "out.npy")


def test_without_the_extra(monkeypatch):
    for module in run, errors:
        monkeypatch.setattr(module, "find_spec", lambda name: None)
    assert "'.[dask]'" in fail("run", "max_pool(1)", "in.npy", "-o", "out.zarr")
    succeed("run", "sum_pool((1, 5))", "in.npy", "-o", "out.npy")
    assert np.load("out.npy").tolist() == [[15]]


@pytest.mark.parametrize("output", ["out.npy", "old.zarr"])
def test_a_full_disk(monkeypatch, output):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**16)
    np.save("in.npy", np.random.default_rng(0).random((100, 100)))
    save_zarr("old.zarr")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        message = fail("run", "max_pool(1)", "in.npy", "-o", output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write" in message
    np.testing.assert_array_equal(read("old.zarr"), X)


# The real command, which signals itself once it has written its third block.
SIGNALLED = """
import itertools, os, signal, sys
from sash.cli import blocks, main, streaming
from sash.cli.commands import run
run.STREAMED_FROM_BYTES, blocks.BLOCK_BYTES, blocks._SHORTEST_READ = 0, 500, 16
write, count = streaming._write, itertools.count()
def signalling(*arguments):
    write(*arguments)
    if next(count) == 2:
        os.kill(os.getpid(), int(sys.argv[1]))
streaming._write = signalling
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits that it is ignored
signal.signal(signal.SIGHUP, signal.SIG_DFL)
main(["run", "max_pool(2, return_indices=True)", "in.npy", "-o", "out.npy", "-o", "old.zarr"])
"""


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGINT, 130)]
)
def test_a_killed_run(number, status):
    np.save("in.npy", X)
    save_zarr("old.zarr")
    terminal, stderr = pty.openpty()
    assert subprocess.run([sys.executable, "-c", SIGNALLED, str(int(number))], stderr=stderr).returncode == status
    assert b"0%" in os.read(terminal, 2**16)
    os.close(terminal), os.close(stderr)
    assert Path("out.npy").read_text() == "earlier"
    np.testing.assert_array_equal(read("old.zarr"), X)
    left = [*Path().glob(".sash-*/draft")]
    assert len(left) == (2 if number == signal.SIGKILL else 0)
    for draft in left:
        with pytest.raises((ValueError, FileNotFoundError)):
            read(draft)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_bounded():
    np.lib.format.open_memmap("in.npy", "w+", np.float32, (2**13, 2**14))  # 512 MiB, with nothing on disk
    script = """
from sash.cli import main
try:
    main(["run", "max_pool(8, stride=7)", "in.npy", "-o", "out.npy"])
finally:
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    peak = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"SASH_NUM_THREADS": "2"})
    assert int(peak) < 300 * 1024
    assert np.load("out.npy").shape == (1170, 2340)


LOCAL = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None, "scheduler_port": 0}
LOCAL["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its health check would take port 8787


def test_a_cluster_without_workers_is_waited_for(monkeypatch):
    with LocalCluster(n_workers=0, threads_per_worker=1, processes=False, protocol="tcp://", **LOCAL) as cluster:
        submit = Client.get
        monkeypatch.setattr(Client, "get", lambda *args, **options: (cluster.scale(1), submit(*args, **options))[1])
        arguments = ["run", "sum_pool((1, 5))", "in.npy", "-o", "out.npy", "--scheduler", cluster.scheduler_address]
        assert "waiting for a worker" in CliRunner().invoke(main, arguments).stderr
    assert np.load("out.npy").tolist() == [[15]]


def test_a_cluster_of_processes():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, env={"SASH_NUM_THREADS": "2"}, **LOCAL
        ) as cluster,
        Client(cluster) as client,
    ):
        weight, large = np.ones((2, 2, 1, 3), np.float32), np.tile(X, (1, 20, 10))
        for apply, x, chunks in (
            (lambda x: sash.max_unpool(*sash.max_pool(x, 2, return_indices=True), size=(37, 41)), X, (1, 15, 16)),
            (lambda x: sash.adaptive_max_pool(x, 1, return_indices=True)[1], X, (1, 15, 16)),
            (lambda x: sash.conv(x, weight), large, (1, 400, -1)),
        ):
            np.testing.assert_array_equal(apply(da.from_array(x, chunks)).compute(), apply(x), strict=True)

        def threads_of_sash():
            import threading

            return sash.get_num_threads(), sum(thread.name == "sash" for thread in threading.enumerate())

        assert [*client.run(threads_of_sash).values()] == [(2, 0)] * 2

        save_zarr("x.zarr")
        there = "--scheduler", cluster.scheduler_address
        succeed("run", "max_pool(2, return_indices=True)", "x.zarr", "-o", "a.zarr", "-o", "at.npy", *there)
        for path, expected in zip(["a.zarr", "at.npy"], sash.max_pool(X, 2, return_indices=True), strict=True):
            np.testing.assert_array_equal(read(path), expected)
        assert any("sash-write" in str(entry) for entry in cluster.scheduler.transition_log)
        assert "is outside" in fail("run", "max_unpool(2)", "a.zarr", "at.npy", "-o", "out.npy", *there)
