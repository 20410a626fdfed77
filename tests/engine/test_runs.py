import errno
import random
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch
from filelock import FileLock

import transom
from tests.engine.helpers import RANDOM, assert_same_run, history, interrupt, on_call, stop_with_sigterm
from tests.helpers import (
    class_folders,
    coco_set,
    mask_folders,
    needs_posix,
    run,
    save,
    snapshot,
    train_command,
    train_tiny,
    weights,
    write,
)
from transom.engine.runs.folder import RunFolder, model_folder
from transom.engine.steps.stepper import Stepper
from transom.files import read_json
from transom.tasks.classify.task import Classifier, ClassObjective
from transom.tasks.task import parts_of


@pytest.mark.parametrize("model", ["win_tiny", "lgvit_tiny"])
def test_from_scratch_the_loss_falls_and_accuracy_beats_chance(model, tmp_path):
    result = train_tiny(class_folders(tmp_path / "data"), tmp_path / "run", model, epochs=5)
    lines = history(tmp_path / "run")
    assert [line["step"] for line in lines] == [0, 5, 10, 15, 20, 25]
    assert lines[-1]["loss"] < 0.6 * lines[0]["loss"] and result["top1"] > 85
    assert (result["images"], result["steps"], result["resumed_from"]) == (9, 25, 0)


@pytest.mark.parametrize(
    "make, values",
    [
        (class_folders, RANDOM | {"batch_size": 5, "device_batch": 2}),
        (lambda root: class_folders(root, [("", 6)]), {"model": "lgvit_tiny", "seed": 3}),
        (mask_folders, {"batch_size": 1, "head_width": 16}),
        (lambda root: coco_set(root, masks=False), {"batch_size": 1, "head_width": 16, "model": "lgvit_tiny"}),
        (coco_set, {"batch_size": 1, "head_width": 16, "regions": 16, "image_size": 64}),
    ],
)
def test_resuming_mid_epoch_is_exact_and_reads_no_skipped_sample(make, values, tmp_path, monkeypatch):
    data, values = make(tmp_path / "data"), values | {"epochs": 2, "device": "cpu"}
    whole = train_tiny(data, tmp_path / "whole", **values)
    interrupt(monkeypatch, 3, data, tmp_path / "broken", **values)
    examples = on_call(
        monkeypatch, parts_of(read_json(tmp_path / "broken/run.json")["request"]["task"]).objective, "example"
    )
    assert train_tiny(data, tmp_path / "broken", **values) == whole | {"resumed_from": 3}
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    assert len(examples) == values.get("batch_size", 4) * (whole["steps"] - 3) > 0


def test_killed_at_random_moments_it_ends_the_same(tmp_path):
    data, values = (
        class_folders(tmp_path / "data"),
        RANDOM | {"epochs": 4, "checkpoint_minutes": 0, "threads": 1, "device": "cpu"},
    )
    train_tiny(data, tmp_path / "whole", **values)
    checkpoint, moments = tmp_path / "broken/checkpoint.pt", random.Random(0)

    def saved_at():
        return checkpoint.exists() and checkpoint.stat().st_mtime_ns

    for _ in range(2):
        with subprocess.Popen(train_command(data, checkpoint.parent, **values), stderr=subprocess.DEVNULL) as process:
            for _ in range(2):  # a run saves once before its first step
                before = saved_at()
                while process.poll() is None and saved_at() == before:
                    time.sleep(0.005)
            time.sleep(moments.uniform(0, 0.2))
            process.kill()
        assert process.returncode != 0
    assert 0 < train_tiny(data, checkpoint.parent, **values)["resumed_from"] < 20
    assert_same_run(tmp_path / "whole", checkpoint.parent)


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    data, saves, save_whole = class_folders(tmp_path / "data"), [], torch.save
    train_tiny(data, tmp_path / "whole", epochs=2, device="cpu")

    def fills_up(state, file):
        if saves.append(1) or len(saves) > 1:
            file.write(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        save_whole(state, file)

    with monkeypatch.context() as patch, pytest.raises(transom.InputError, match="No space left"):
        patch.setattr(torch, "save", fills_up)
        train_tiny(data, tmp_path / "broken", epochs=2, device="cpu")
    assert train_tiny(data, tmp_path / "broken", epochs=2, device="cpu")["resumed_from"] == 5
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_a_finished_run_stays_as_it_is_and_others_are_refused(tmp_path):
    data, out = class_folders(tmp_path / "data"), tmp_path / "run"
    result, before = train_tiny(data, out), snapshot(out)
    assert train_tiny(data, out, seed=0, workers=1)["top1"] == result["top1"]
    for change, cause in (
        ({"epochs": 2}, "epochs 1"),
        ({"model": "lgvit_tiny"}, "model win_tiny"),
        ({"pos": "rpe"}, "pos"),
    ):
        with pytest.raises(transom.InputError, match=f"another run, with {cause}"):
            train_tiny(data, out, **change)
    assert snapshot(out) == before


def test_a_folder_in_other_use_is_refused(tmp_path):
    data = class_folders(tmp_path / "data")
    notes = write(tmp_path / "mine/notes.txt", "keep")
    with pytest.raises(transom.InputError, match="other files"):
        train_tiny(data, notes.parent)
    assert list(notes.parent.iterdir()) == [notes]
    with FileLock(tmp_path / "busy/.lock"), pytest.raises(transom.InputError, match="another process"):
        train_tiny(data, tmp_path / "busy")


@pytest.mark.parametrize("bad_steps, stops", [(range(6, 99), True), ([6], False), ([10], False)])
def test_a_lasting_non_finite_loss_stops_the_run_and_keeps_good_weights(bad_steps, stops, tmp_path, monkeypatch):
    calls, loss = [], ClassObjective.loss
    monkeypatch.setattr(
        ClassObjective, "loss", lambda *a: loss(*a) * (np.nan if (calls.append(1) or len(calls)) in bad_steps else 1)
    )
    if stops:
        with pytest.raises(transom.InputError, match="non-finite"):
            train_tiny(class_folders(tmp_path / "data"), tmp_path / "run", epochs=9)
    else:
        assert train_tiny(class_folders(tmp_path / "data"), tmp_path / "run", epochs=2)["steps"] == 10
    assert all(x.isfinite().all() for name in ("model", "last") for x in weights(tmp_path / "run" / name).values())


def test_resumed_on_another_cpu_it_changes_precision_and_says_so(tmp_path, monkeypatch, capsys):
    data = class_folders(tmp_path / "data")
    monkeypatch.setattr("transom.engine.runs.machine.training_precision", lambda _: "bf16")
    interrupt(monkeypatch, 1, data, tmp_path / "run")
    monkeypatch.setattr("transom.engine.runs.machine.training_precision", lambda _: "fp32")
    assert train_tiny(data, tmp_path / "run")["resumed_from"] == 1
    assert "no longer bit for bit: precision bf16 -> fp32" in capsys.readouterr().err
    assert "precision: fp32" in (tmp_path / "run/recipe.yaml").read_text()


def test_spawned_workers_train_the_same_from_a_script_with_no_main_guard(tmp_path):
    data, values = class_folders(tmp_path / "data"), RANDOM | {"threads": 1, "device": "cpu"}
    train_tiny(data, tmp_path / "plain", **values)
    call = f"main({train_command(data, tmp_path / 'spawned', workers=2, **values)[3:]})"
    script = f"import multiprocessing\nfrom transom.cli import main\nmultiprocessing.set_start_method('spawn')\n{call}"
    run([sys.executable, write(tmp_path / "script.py", script)])
    assert_same_run(tmp_path / "plain", tmp_path / "spawned")


def test_accumulating_equals_one_batch(tmp_path):
    data, exact = (
        class_folders(tmp_path / "data"),
        {"precision": "fp32", "drop_path_rate": 0, "batch_size": 5, "lr": 1e-4},
    )
    train_tiny(data, tmp_path / "a", **exact)
    train_tiny(data, tmp_path / "b", **exact, device_batch=2, grad_checkpointing=True, tensorboard=True)
    torch.testing.assert_close(weights(tmp_path / "a/last"), weights(tmp_path / "b/last"), atol=2e-5, rtol=0)
    assert any((tmp_path / "b/tensorboard").iterdir())


def test_broken_images_are_named_before_the_first_step(tmp_path, capsys):
    write(class_folders(tmp_path / "data") / "train/red/bad.jpg", "text")
    train_tiny(tmp_path / "data", tmp_path / "run")
    said = capsys.readouterr().err
    assert said.index("bad.jpg") < said.index("steps of")


def test_a_12_bit_range_is_stored_and_used(tmp_path):
    for index in range(8):
        save(tmp_path / "data" / "ab"[index % 2] / f"{index}.png", np.full((32, 32), 3000 + index, np.uint16))
    train_tiny(tmp_path / "data", tmp_path / "run")
    assert read_json(tmp_path / "run/model/config.json")["preprocessing"]["white_level"] == 4095
    deep, unit = transom.load(tmp_path / "run").predict([tmp_path / "data/a/0.png", np.full((32, 32), 3000 / 4095)])
    assert deep.top[0]["score"] == pytest.approx(unit.top[0]["score"], abs=1e-5)


def test_training_works_where_the_caller_has_switched_gradients_off(tmp_path):
    data = class_folders(tmp_path / "data")
    train_tiny(data, tmp_path / "plain", epochs=1)
    with torch.no_grad():
        train_tiny(data, tmp_path / "quiet", epochs=1)
    assert_same_run(tmp_path / "plain", tmp_path / "quiet")


def test_compiled_training_makes_one_graph_and_the_same_gradients(tmp_path, monkeypatch):
    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)  # it replays random draws as Inductor does

    def note_gradients(stepper, index, lr):
        gradients.append([parameter.grad.clone() for parameter in stepper.network.parameters()])

    graphs, gradients, data, values = [], [], mask_folders(tmp_path / "data"), {"head_width": 16, "precision": "fp32"}
    torch.compiler.reset()
    monkeypatch.setattr(Stepper, "_apply", note_gradients)  # Adam would blow the rounding of a zero gradient up
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    for name in ("eager", "compiled"):
        train_tiny(data, tmp_path / name, compile=name == "compiled", grad_checkpointing=True, **values)
    assert len(graphs) == 1 and len(gradients) == 4
    for eager, compiled in zip(gradients[:2], gradients[2:], strict=True):
        eager, compiled = (torch.cat([x.flatten() for x in each]) for each in (eager, compiled))
        assert (eager - compiled).norm() < 1e-4 * eager.norm()


@needs_posix
def test_sigterm_to_the_whole_group_with_loader_workers_leaves_a_checkpoint(tmp_path):
    data, out = class_folders(tmp_path / "data"), tmp_path / "run"
    stop_with_sigterm(train_command(data, out, workers=2, epochs=5000, evaluations=1), 128 + signal.SIGTERM)
    assert RunFolder(out).read_checkpoint()["progress"]["step"] > 0


def test_a_signal_during_scoring_saves_at_once_and_the_scoring_is_made_up_for(tmp_path, monkeypatch):
    data, values = class_folders(tmp_path / "data"), {"epochs": 2, "device": "cpu", "threads": 1}
    train_tiny(data, tmp_path / "whole", **values)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        on_call(patch, Classifier, "prepare", {10: lambda: signal.raise_signal(signal.SIGTERM)})  # 9 are for step 0
        train_tiny(data, tmp_path / "broken", **values)
    saved = RunFolder(tmp_path / "broken").read_checkpoint()["progress"]
    assert (saved["step"], len(saved["history"])) == (5, 1)
    train_tiny(data, tmp_path / "broken", **values)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_a_run_says_how_long_it_will_take_and_shows_a_report_while_it_trains(tmp_path, monkeypatch, capsys):
    interrupt(monkeypatch, 6, class_folders(tmp_path / "data"), tmp_path / "run", epochs=2)
    said = capsys.readouterr().err
    assert said.index("training will take about") < said.index("epoch 1:")
    assert "validation balanced_top1" in (tmp_path / "run/report.html").read_text()


def test_a_run_stopped_before_its_first_score_stands_for_its_last_weights(tmp_path, monkeypatch):
    interrupt(monkeypatch, 3, class_folders(tmp_path / "data"), tmp_path / "run")
    assert (tmp_path / "run/model/config.json").exists() and model_folder(tmp_path / "run").name == "last"


def test_a_run_that_cannot_begin_leaves_its_folder_free(tmp_path, monkeypatch):
    data = class_folders(tmp_path / "data")
    write(tmp_path / "hub/checkpoints/swin_tiny_patch4_window7_224.ms_in1k.safetensors", "no weights")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with pytest.raises(transom.InputError, match="cannot be read as weights"):
        transom.train(data, tmp_path / "run")
    assert train_tiny(data, tmp_path / "run")["steps"] == 5
