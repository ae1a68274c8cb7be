"""`LanguageModel`."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from xdna_accel import LanguageModel, ModelError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    binaries = Path(shutil.which("xdna-accel")).parent
    subprocess.run([binaries / "examples/seeded_folder", path], check=True)
    return path


@pytest.fixture(scope="module")
def model(folder):
    return LanguageModel(folder, "sim", quantize="fp8", context=64)


def test_the_iterator_streams_what_the_command_does(model, folder, tmp_path):
    answer = model.generate("Hi", max_tokens=5)
    assert answer.report["submissions"] == 0
    pieces = list(answer)
    options = ["--device", "sim", "--quantize", "fp8", "--context", "64", "--max-tokens", "5"]
    report = tmp_path / "report.json"
    command = ["xdna-accel", "generate", folder, "--prompt", "Hi", "--report", report, *options]
    subprocess.run(command, check=True, capture_output=True)
    for key in "prompt_tokens", "generated_tokens", "times":
        assert answer.report[key] == json.loads(report.read_text())[key]
    assert len(pieces) > 1 and all(pieces) and list(answer) == []


def test_two_answers_take_turns_on_one_cache(model):
    prompts = ["AB", "CDE"]
    alone = ["".join(model.generate(one, raw=True, max_tokens=3)) for one in prompts]
    answers = [model.generate(one, raw=True, max_tokens=3) for one in prompts]
    firsts = [next(answer) for answer in answers]
    assert [a + "".join(b) for a, b in zip(firsts, answers, strict=True)] == alone


def test_logits_follow_each_token(model):
    tokens = model.encode([{"role": "user", "content": "Hi"}])
    assert tokens == model.encode("Hi")
    logits = model.logits(tokens)
    assert logits.shape == (len(tokens), 301)
    assert (logits[-1] == model.logits(tokens, last=True)).all()


def test_errors_name_their_cause(model, folder):
    for call, words in [
        (lambda: model.generate("x" * 100), "the context is full"),
        (lambda: model.generate("x", top_p=2), "top"),
        (lambda: model.generate("x", max_tokens=-1), "max_tokens"),
        (lambda: model.generate([{"role": "user"}]), "content"),
        (lambda: model.logits([301]), "token 301"),
        (lambda: LanguageModel(folder, "sim", quantize="int3"), "int3"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(ModelError, match="no such file"):
        LanguageModel(folder / "missing", "sim")
