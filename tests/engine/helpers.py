"""Stopping runs, and looking into them."""

import json
import signal
import subprocess

import psutil
import pytest
import timm
import torch
import yaml
from safetensors.torch import save_file

from tests.helpers import TINY, train_tiny
from transom.engine.steps.stepper import Stepper

RANDOM = {
    "mixup": 0.8,
    "cutmix": 1.0,
    "erasing": 0.5,
    "rand_augment": "rand-m9-mstd0.5-inc1",
    "drop_path_rate": 0.3,
    "ema": 0.9,
}


def assert_same_run(first, second):
    for name in ("last/model.safetensors", "model/model.safetensors", "metrics.jsonl"):
        assert (first / name).read_bytes() == (second / name).read_bytes(), name


def history(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def recipe_of(run):
    return yaml.safe_load((run / "recipe.yaml").read_text("utf-8"))


def on_call(monkeypatch, owner, name, actions=None):
    """List the arguments of each call of a method, and do `actions[n]` before the nth, counted from 1."""
    calls, method = [], getattr(owner, name)

    def watched(*arguments, **keywords):
        calls.append(arguments)
        (actions or {}).get(len(calls), lambda: None)()
        return method(*arguments, **keywords)

    monkeypatch.setattr(owner, name, watched)
    return calls


def interrupt(monkeypatch, at, data, out, train=train_tiny, **values):
    """Train until step `at`, then act as if SIGTERM came."""
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        on_call(patch, Stepper, "step", {at: lambda: signal.raise_signal(signal.SIGTERM)})
        train(data, out, **values)


def stop_with_sigterm(command, exit_code=None):
    """Once `command` trains, send SIGTERM to it and to all its descendants, as a scheduler does."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as process:
        assert any("will take" in line for line in process.stderr)
        for each in (*psutil.Process(process.pid).children(recursive=True), process):
            each.terminate()
        assert "the same command resumes" in process.communicate(timeout=100)[1]
    assert exit_code in (None, process.returncode)


def random_swin(path):
    torch.manual_seed(0)
    swin = timm.create_model("swin_tiny_patch4_window7_224", **TINY, num_heads=(1, 2, 4, 8), num_classes=5)
    for name, parameter in swin.named_parameters():  # as it starts, a Swin hardly uses its attention
        parameter.data *= 100 if "table" in name else 3 if parameter.ndim == 2 else 1
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(swin.state_dict(), path)
    return path
