"""Real torchrun processes, on the CPU."""

import json
import sys

import pytest
import torch

import transom
from tests.engine.helpers import stop_with_sigterm
from tests.helpers import (
    class_folders,
    coco_set,
    mask_folders,
    needs_torchrun,
    run,
    train_command,
    train_tiny,
    weights,
    write,
)
from transom.engine.runs.folder import RunFolder

pytestmark = needs_torchrun

EXACT = {"precision": "fp32", "drop_path_rate": 0, "batch_size": 5, "lr": 1e-4, "device": "cpu"}


def test_three_ranks_give_the_same_weights_and_count_7_images_once(tmp_path):
    data = class_folders(tmp_path / "data")
    for name in ("red", "blue"):
        (data / "val" / name / "0.png").unlink()
    alone = train_tiny(data, tmp_path / "one", **EXACT)
    together = json.loads(run(train_command(data, tmp_path / "many", 3, **EXACT, grad_checkpointing=True)).stdout)
    assert together == alone | {"ece": pytest.approx(alone["ece"], abs=1e-3)} and alone["images"] == 7
    torch.testing.assert_close(weights(tmp_path / "one/last"), weights(tmp_path / "many/last"), atol=2e-5, rtol=0)


@pytest.mark.parametrize("make", [mask_folders, lambda root: coco_set(root, empty=range(1, 6))])
def test_dense_tasks_on_two_ranks_one_of_them_without_objects(make, tmp_path):
    data = make(tmp_path / "data")
    result = json.loads(
        run(train_command(data, tmp_path / "run", 2, batch_size=2, head_width=16, model="lgvit_tiny")).stdout
    )
    again = transom.evaluate(tmp_path / "run", data, precision="fp32")  # as training scores
    key = "miou" if "miou" in result else "box_ap"
    assert (result["steps"], result["images"], result[key]) == (3, 3, pytest.approx(again[key], abs=0.05))


def test_sigterm_to_every_process_under_torchrun_leaves_a_checkpoint(tmp_path):
    data, out = class_folders(tmp_path / "data"), tmp_path / "run"
    stop_with_sigterm(train_command(data, out, 2, workers=1, epochs=5000, evaluations=1))
    assert RunFolder(out).read_checkpoint()["progress"]["step"] > 0


UNEVEN_RANKS = """
import os, sys, time, torch
from datetime import timedelta
from transom.cli import main
from transom.engine.runs import lifecycle
from transom.engine.training import plan as training_plan
from transom.tasks.classify.task import ClassObjective

def cramped_loss(objective, network, backbone, batch, loss=ClassObjective.loss):
    if len(batch[0]) > 1:
        raise torch.OutOfMemoryError
    return loss(objective, network, backbone, batch)

def steps_then_impatience(run, take_steps=lifecycle._Run.take_steps):
    take_steps(run)
    torch.distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=0.5))
    if run.ranks.first:
        time.sleep(2)  # as a long report would

lifecycle._Run.take_steps = steps_then_impatience
if os.environ["RANK"] == "1":
    training_plan.load_for_training, ClassObjective.loss = None, cramped_loss
main(sys.argv[1:])
"""


def test_ranks_keep_in_step_though_their_work_differs(tmp_path):
    """Only the first can read the data, and it is slow to finish. The second runs out of memory."""
    data, script = class_folders(tmp_path / "data"), write(tmp_path / "script.py", UNEVEN_RANKS)
    command = train_command(data, tmp_path / "many", 2, **EXACT)
    verb = command.index("train")
    run([*command[: verb - 2], script, *command[verb:]])
    train_tiny(data, tmp_path / "one", **EXACT)
    torch.testing.assert_close(weights(tmp_path / "one/last"), weights(tmp_path / "many/last"), atol=2e-5, rtol=0)


SHARED_STATISTICS = """
import torch
from transom.tasks.segment.batch_norm import SharedBatchNorm

torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
x, upstream = torch.randn(3, 4, 5, 5).mul(3).add(9).requires_grad_(), torch.randn(3, 4, 5, 5)
own = [slice(0, 1), slice(1, 3)][torch.distributed.get_rank()]
whole, shared = torch.nn.BatchNorm2d(4), SharedBatchNorm(4)
expected, actual = whole(x), shared(x[own])
gradients = torch.autograd.grad(expected, x, upstream)[0], torch.autograd.grad(actual, x, upstream[own])[0]
torch.testing.assert_close((actual, gradients[1][own]), (expected[own], gradients[0][own]))
torch.testing.assert_close(shared.state_dict(), whole.state_dict())
torch.distributed.destroy_process_group()
"""


def test_batch_norm_over_ranks_equals_one_batch(tmp_path):
    script = write(tmp_path / "script.py", SHARED_STATISTICS)
    run([sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", script])
