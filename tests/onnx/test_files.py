"""`sash check` and `sash fix` on files."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from sash import SashError
from sash.cli import main
from sash.onnx import Evaluator, backend, check, fix
from tests.onnx.cases import Case

MODELS = Path(__file__).parent / "models"


def sash(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def weights(path):
    return [onnx.numpy_helper.to_array(tensor).tolist() for tensor in onnx.load(path).graph.initializer]


@pytest.fixture
def model(tmp_path):
    return Path(shutil.copy(MODELS / "ceil_classifier.onnx", tmp_path / "model.onnx"))


def split(path, location="weights.bin", **options):
    onnx.save(onnx.load(path), path, save_as_external_data=True, location=location, size_threshold=0, **options)


def test_check_then_fix(model, tmp_path):
    found = sash("check", model)
    assert found.exit_code == 1
    assert all(part in found.stdout for part in ("/f/f.1/MaxPool", "openvino 2026.5", "ceil mode", "axis 3 at size 7"))
    assert sash("fix", model, "-o", tmp_path / "fixed.onnx").exit_code == 0
    assert sash("check", tmp_path / "fixed.onnx").exit_code == 0
    assert sash("fix", tmp_path / "fixed.onnx", "-o", tmp_path / "again.onnx").exit_code == 0
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "fixed.onnx").read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "fixed.onnx", "again.onnx"}


def test_json(model, tmp_path):
    findings = json.loads(sash("check", model, "--json").stdout)["findings"]
    assert [(finding["runtime"], finding["sizes"][0]["listed"]) for finding in findings] == [
        (runtime, [7]) for runtime in ("onnxruntime", "openvino", "shape inference")
    ]
    report = json.loads(sash("fix", model, "-o", tmp_path / "fixed.onnx", "--json").stdout)
    assert (report["mended"], report["remaining"]) == (findings, [])


def test_what_cannot_be_mended_exits_with_1(tmp_path):
    onnx.save(Case("MaxPool", (1, 1, 3), {"kernel_shape": [4]}).model, tmp_path / "model.onnx")
    result = sash("fix", tmp_path / "model.onnx", "-o", tmp_path / "fixed.onnx")
    assert (result.exit_code, "1 finding could not be mended" in result.stdout) == (1, True)


def test_no_runtime_is_needed(model):
    code = f"""import sys; sys.modules.update(onnxruntime=None, openvino=None, torch=None, onnxscript=None)
import sash.onnx; assert sash.onnx.fix({str(model)!r}).mended"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 9\n", "git lfs pull"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (onnx.numpy_helper.from_array(np.ones(3)).SerializeToString(), "not an ONNX model"),
        (b"PK\x03\x04\x00\x00\x08\x08", "as torch.save writes"),
        ((MODELS / "if_branches.onnx").read_bytes().replace(b"strides", b"str\xffdes"), "not UTF-8"),
        ((MODELS / "local_function.onnx").read_bytes().replace(b"pool", b"p\xf6ol"), "not UTF-8"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    for command in (["check"], ["check", "--json"], ["fix", "-o", tmp_path / "fixed.onnx"]):
        result = sash(*command, tmp_path / "model.onnx")
        assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
        assert cause in result.stderr
    assert not (tmp_path / "fixed.onnx").exists()
    assert not backend.is_compatible(tmp_path / "model.onnx")
    with pytest.raises(SashError, match=cause):
        Evaluator(tmp_path / "model.onnx")


def test_the_bytes_of_a_model(model):
    assert check(model.read_bytes()) == check(model) == fix(model.read_bytes()).mended != []


def test_a_download_cache_of_links(model, tmp_path):
    x = np.ones((1, 3, 7, 7), np.float32)
    expected = backend.run_model(model, x)
    split(model)
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (snapshot / name).symlink_to(tmp_path / name)
    np.testing.assert_array_equal(backend.run_model(snapshot / "model.onnx", x), expected)
    fix(snapshot / "model.onnx", snapshot / "fixed.onnx")
    assert weights(snapshot / "fixed.onnx") == weights(model)


def test_a_model_parted_from_its_data_is_not_run(model):
    split(model)
    for parted in (model.read_bytes(), fix(model).model):
        with pytest.raises(SashError, match=r"is in 'weights\.bin'\. Pass the model's path"):
            backend.prepare(parted)


def test_a_file_cut_anywhere_is_unreadable(tmp_path):
    whole = (MODELS / "if_branches.onnx").read_bytes()
    for length in range(len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with pytest.raises(SashError, match="cannot read"):
            check(tmp_path / "cut.onnx")


@pytest.mark.parametrize("target", ["model.onnx", "weights.bin"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_input_is_never_replaced(model, tmp_path, target, link):
    split(model)
    output = tmp_path / ("link.onnx" if link else target)
    if link:
        link(tmp_path / target, output)
    before, result = contents(tmp_path), sash("fix", model, "-o", output)
    assert (result.exit_code, "the input's own file" in result.stderr, contents(tmp_path)) == (2, True, before)


@pytest.mark.parametrize("output", ["fixed.onnx", "elsewhere/fixed.onnx"])
@pytest.mark.parametrize(
    "layout", [{}, {"location": "fixed.onnx.data"}, {"all_tensors_to_one_file": False}], ids=["one", "taken", "many"]
)
def test_the_output_gets_its_own_data(model, tmp_path, output, layout):
    expected, output = weights(model), tmp_path / output
    split(model, **layout)
    before = contents(tmp_path)
    output.parent.mkdir(exist_ok=True)
    for _ in range(2):
        assert sash("fix", model, "-o", output).exit_code == 0
    after = contents(tmp_path)
    assert (len(after), {path: after[path] for path in before}) == (len(before) + 2, before)
    for path in before:
        path.unlink()
    onnx.checker.check_model(output, full_check=True)
    assert weights(output) == expected


def test_a_stranger_with_the_name_of_the_data_is_spared(model, tmp_path):
    split(model)
    (tmp_path / "fixed.onnx.data").write_text("precious")
    fix(model, tmp_path / "fixed.onnx")
    assert ((tmp_path / "fixed.onnx.data").read_text(), weights(tmp_path / "fixed.onnx")) == (
        "precious",
        weights(model),
    )


def test_a_shape_in_external_data_is_read(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]> g (float[12] x) => (float[?, ?, ?] y) {
        a = Reshape (x, s)  y = MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (a) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 2, 6]), "s"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    assert check(tmp_path / "model.onnx") == []
    (tmp_path / "data").unlink()
    assert check(tmp_path / "model.onnx") != []  # any size may now reach the pool


@pytest.mark.parametrize(("damage", "cause"), [(os.unlink, "no such file"), (lambda p: os.truncate(p, 9), "9 bytes")])
def test_damaged_data(model, tmp_path, damage, cause):
    split(model)
    damage(tmp_path / "weights.bin")
    result = sash("fix", model, "-o", tmp_path / "fixed.onnx")
    assert (result.exit_code, cause in result.stderr, (tmp_path / "fixed.onnx").exists()) == (2, True, False)


def test_data_outside_the_folder_is_not_copied(model, tmp_path):
    split(model)
    moved = onnx.load(model, load_external_data=False)
    for tensor in moved.graph.initializer:
        tensor.external_data[0].value = "../weights.bin"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/model.onnx").write_bytes(moved.SerializeToString())
    with pytest.raises(SashError, match="outside the model's folder"):
        fix(tmp_path / "inner/model.onnx", tmp_path / "fixed.onnx")


def test_a_failed_write_leaves_the_earlier_output(model, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    split(model)
    fix(model, tmp_path / "fixed.onnx")
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    result = sash("fix", model, "-o", tmp_path / "fixed.onnx")
    assert (result.exit_code, "No space" in result.stderr, contents(tmp_path)) == (2, True, before)


@pytest.mark.parametrize("output", [".", "missing/fixed.onnx"])
def test_an_output_that_cannot_be_written(model, tmp_path, output):
    result = sash("fix", model, "-o", tmp_path / output)
    assert (result.exit_code, "cannot write" in result.stderr) == (2, True)


def test_links_into_a_download_cache_are_followed_only_from_a_linked_model(model, tmp_path):
    split(model)
    for folder in "snapshot", "blobs":
        (tmp_path / folder).mkdir()
    (tmp_path / "snapshot/weights.bin").symlink_to((tmp_path / "weights.bin").rename(tmp_path / "blobs/hash"))
    (tmp_path / "snapshot/linked.onnx").symlink_to(model)
    (tmp_path / "snapshot/copied.onnx").write_bytes(model.read_bytes())
    assert backend.is_compatible(tmp_path / "snapshot/linked.onnx")
    with pytest.raises(SashError, match="outside the model's folder"):
        backend.prepare(tmp_path / "snapshot/copied.onnx")
