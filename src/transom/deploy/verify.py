"""Comparing an exported graph with the code that it came from. It runs on the CPU: TF32 alone would differ more."""

import copy
from collections.abc import Iterator

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.func import functional_call

from transom.deploy.end_to_end import Ends
from transom.deploy.runtime import INPUT, NETWORK, PICTURE, open_session, run_named, run_session
from transom.tasks.parts import Outputs, Runner
from transom.tasks.pixels import Shape, normalise, resize
from transom.tasks.task import Task

CHECKED_SIZES = ((33, 47), (225, 223), (448, 448), (96, 513))
TOLERANCE = 1e-3
_GREY_LEVELS = 3  # by which two runtimes' resizing may differ
LEAST_AGREEMENT = 99.5


def _trial_image(task: Task, photo: Tensor, size: Shape) -> Tensor:
    return normalise(resize(photo, size, task.spec.preprocessing), task.spec.preprocessing)


def trial_batches(task: Task, photo: Tensor) -> Iterator[Tensor]:
    """A blank image, then `photo` (3, H, W) at sizes and batches that were not traced."""
    fixed = task.spec.preprocessing.fixed_shape
    yield torch.zeros(1, 3, *(fixed or (64, 64)))
    for index, size in enumerate([fixed] if fixed else CHECKED_SIZES):
        image = _trial_image(task, photo, size)
        yield (
            torch.stack([image, image.flip(2), image.flip(1)])
            if task.export.takes_batches and index < 2
            else image[None]
        )


@torch.no_grad()
def compare_networks(task: Task, expected: Runner, actual: Runner, photo: Tensor) -> tuple[float, float | None]:
    """The largest difference in an output, and the percentage of answers that stay the same, if there are any."""
    differences, same = [], []
    for batch in trial_batches(task, photo):
        ours, theirs = (
            {name: found[name] for name in task.export.output_axes} for found in (expected(batch), actual(batch))
        )
        differences.append(task.export.difference(ours, theirs))
        same.append(task.export.same_answers(ours, theirs))
    answers = torch.cat(same).float()
    return float(torch.tensor(differences).max()), 100 * float(answers.mean()) if len(answers) else None


@torch.no_grad()
def compare_prompted(task: Task, network: nn.Module, model: onnx.ModelProto, photo: Tensor) -> float:
    """A good detector finds nothing in a photo of other things, and then any graph would pass. So copies of both are
    made to answer. The difference is 0 where the network answers by itself."""
    images = _trial_image(task, photo, task.spec.preprocessing.fixed_shape or CHECKED_SIZES[1])[None]
    if not (values := task.export.prompted(network, images)):
        return 0.0
    model = copy.deepcopy(model)
    for each in (each for each in model.graph.initializer if each.name in values):
        each.CopyFrom(numpy_helper.from_array(values[each.name].numpy(), each.name))
    ours = dict(zip(task.export.output_axes, functional_call(network, values, images), strict=True))
    return task.export.difference(ours, run_session(open_session(model.SerializeToString()), images))


def _agreement(ours: Tensor, theirs: Tensor, tolerance: float) -> float:
    if ours.shape != theirs.shape:
        return 0.0
    return 100 * float(((ours.float() - theirs.float()).abs() <= tolerance).float().mean()) if ours.numel() else 100.0


def _answer_agreements(task: Task, ours: Outputs, theirs: Outputs) -> list[float]:
    return [_agreement(ours[name], theirs[name], 10 * TOLERANCE) for name in task.export.answer_axes]


@torch.no_grad()
def compare_ends(task: Task, ends: Ends, network: Runner, joined: onnx.ModelProto, photo: Tensor) -> float:
    """The least percentage of values in which the first or the last steps agree with the task's own."""
    before, after, whole = (open_session(each.SerializeToString()) for each in (*ends, joined))
    preprocessing, agreements = task.spec.preprocessing, []
    for size in CHECKED_SIZES:
        image = resize(photo, size, preprocessing)
        picture = image.permute(1, 2, 0)
        images = run_session(before, picture)[INPUT]
        agreements.append(
            _agreement(task.predictor.network_input(image), images[0], _GREY_LEVELS / 255 / min(preprocessing.std))
        )
        agreements += _answer_agreements(
            task, task.export.final_outputs(network(images), size), run_session(whole, picture)
        )
        if made_up := task.export.made_up_outputs(size):
            theirs = run_named(after, {PICTURE: picture} | {NETWORK + name: x for name, x in made_up.items()})
            agreements += _answer_agreements(task, task.export.final_outputs(made_up, size), theirs)
    return min(agreements)
