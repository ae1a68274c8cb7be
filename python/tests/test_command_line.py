"""ONNX files on the command line."""

import os
import subprocess

import numpy as np
import onnx
import pytest
import xdna_accel
from models import agree, model, normal

W = normal(4, 300)
LINEAR = "(float[rows, 4] x) => (float[rows, 300] y) { y = MatMul(x, w) }"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def expect(status, command, *words):
    done = subprocess.run(
        ["xdna-accel", *command.split()], capture_output=True, text=True, timeout=60, check=False
    )
    text = done.stdout + done.stderr
    assert done.returncode == status and all(word in text for word in words), text


def save_apart(location="weights.bin"):
    """The model in m/, with its weights said to be at `location`."""
    parsed = model(LINEAR, w=W)
    onnx.external_data_helper.set_external_data(parsed.graph.initializer[0], location)
    parsed.graph.initializer[0].ClearField("raw_data")
    os.makedirs("m", exist_ok=True)
    with open("m/model.onnx", "wb") as file:
        file.write(parsed.SerializeToString())


def test_dimensions_come_from_the_inputs_or_from_flags():
    onnx.save(model(LINEAR, w=W), "m.onnx")
    np.save("x.npy", x := normal(3, 4))
    expect(0, "run m.onnx x=x.npy --device sim --verify --out .", "'y' FP32[3, 300]", "verified")
    agree([np.load("output-0.npy")], [x @ W])
    expect(1, "check m.onnx", "dynamic dimensions: rows", "--dim NAME=N")
    expect(0, "check m.onnx --dim rows=7", "input 0: 'x' FP32[7, 4]")
    expect(1, "run m.onnx x.npy --dim rows=7", "'x'", "[3, 4], not [7, 4]")
    expect(1, "check m.onnx --dim row=7", "no dimension 'row'")
    expect(2, "check m.onnx --dim rows", "NAME=N")
    expect(0, "compile m.onnx --dim rows=3 -o m.xdna")
    agree([xdna_accel.load("m.xdna", "sim").run(x=x)["y"]], [x @ W])


def test_unsigned_bytes_keep_their_type():
    onnx.save(model("(uint8[4] x) => (uint8[4] y) { y = Max(x, c) }", c=np.uint8(100)), "m.onnx")
    np.save("x.npy", np.array([0, 127, 128, 255], "u1"))
    expect(0, "run m.onnx x.npy --device sim --out .", "UINT8[4] = [100, 127, 128, 255]")
    agree([np.load("output-0.npy")], [np.array([100, 127, 128, 255], "u1")])
    np.save("x.npy", np.array([0, 1, 2, 256]))
    expect(1, "run m.onnx x.npy", "int64, not uint8")
    expect(1, "run m.onnx x.npy --convert", "256")


def test_every_command_lists_every_reason():
    onnx.save(model("(float[2] x) => (float[2] y) { a = Det(x) y = Unique(a) }"), "m.onnx")
    for command in "check m.onnx", "run m.onnx", "compile m.onnx -o m.xdna":
        expect(1, command, "Det is not supported\n", "Unique is not supported\n", "2 reasons")


def test_external_data_is_read_and_never_overwritten():
    save_apart()
    expect(1, "check m/model.onnx --dim rows=1", "'w'", "weights.bin", "No such file")
    W[1:].tofile("m/weights.bin")
    expect(1, "check m/model.onnx --dim rows=1", "cut short")
    W.tofile("m/weights.bin")
    for command in "compile -o", "run --device sim --report", "plan --memory 1GiB --report":
        name, flags = command.split(" ", 1)
        expect(1, f"{name} m/model.onnx --dim rows=1 {flags} m/weights.bin", "weights.bin")
    x = normal(2, 4)
    agree(xdna_accel.load("m/model.onnx", "sim").run(x), [x @ W])
    with open("m/model.onnx", "rb") as file, pytest.raises(ValueError, match="by its path"):
        xdna_accel.load(file.read())


def test_external_data_comes_only_from_the_models_folder():
    W.tofile("outside.bin")
    for location in "../outside.bin", os.path.abspath("outside.bin"), "link.bin", "up/outside.bin":
        save_apart(location)
        if location == "link.bin":
            os.symlink("../outside.bin", "m/link.bin")
            os.symlink("..", "m/up")
        expect(1, "check m/model.onnx --dim rows=1", "outside the model's folder")
    save_apart("pipe")
    os.mkfifo("m/pipe")
    expect(1, "check m/model.onnx --dim rows=1", "not a regular file")


def test_a_cache_that_links_both_files_elsewhere_is_followed():
    save_apart()
    W.tofile("m/blob")
    os.mkdir("snapshot")
    os.symlink("../m/model.onnx", "snapshot/model.onnx")
    os.symlink("../m/blob", "snapshot/weights.bin")
    expect(0, "check snapshot/model.onnx --dim rows=1")
