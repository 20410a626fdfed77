"""Comparing an exported graph with the code that it came from. It runs on the CPU: TF32 alone would differ more."""

import copy
import math
from collections.abc import Iterator

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.func import functional_call

from transom.data.media.images import image_from
from transom.deploy.end_to_end import PIXELS, Ends
from transom.deploy.graph import any_size_graph
from transom.deploy.picture import trial_picture
from transom.deploy.runtime import open_session, run_session, runner_of
from transom.models.spec import Preprocessing
from transom.tasks.parts import Runner
from transom.tasks.pixels import Shape, normalise, resize
from transom.tasks.scale import working_shape
from transom.tasks.task import Task

CHECKED_SIZES = ((33, 47), (225, 223), (448, 448), (96, 513))
_TILES_DOWN, _TILES_ACROSS, _MOST_PIXELS = 1.1, (2.1, 2.3), 16_000_000  # of the largest trial picture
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
    same = (ours - theirs).abs() <= tolerance if ours.is_floating_point() else ours == theirs
    return 100 * int(same.count_nonzero()) / ours.numel() if ours.numel() else 100.0


def trial_shapes(preprocessing: Preprocessing) -> list[Shape]:
    """Of the pictures that an end-to-end file is tried on. Where the model has tiles, the last takes several."""
    if not preprocessing.tile:
        return list(CHECKED_SIZES)
    scale, shapes = 1 if preprocessing.size else preprocessing.scale, []
    for across in _TILES_ACROSS:
        width = math.ceil(across * preprocessing.tile / scale)
        height = preprocessing.size or math.ceil(_TILES_DOWN * preprocessing.tile / scale)
        shapes.append((min(height, math.ceil(_MOST_PIXELS / width)), width))
    # One of these may have the shape of the training frames, and be shrunk to their size.
    return [*CHECKED_SIZES, max(shapes, key=lambda shape: working_shape(shape, preprocessing)[0])]


@torch.no_grad()
def compare_ends(task: Task, ends: Ends, network: onnx.ModelProto, run: Runner, photo: Tensor) -> float:
    """The least percentage of values in which the first steps, or all the later ones, agree with `predict`'s.

    Runtimes round differently as they resize, so `predict`'s later steps start from the graph's own pixels.
    """
    preprocessing, first = task.spec.preprocessing, open_session(ends.first.SerializeToString())
    networks = [(network, run)]
    if stand_in := task.export.stand_in():
        made_up = any_size_graph(task, stand_in)
        networks.append((made_up, runner_of(open_session(made_up.SerializeToString()))))
    wholes = [(open_session(ends.around(each).SerializeToString()), runner) for each, runner in networks]
    agreements = []
    for shape in trial_shapes(preprocessing):
        picture = trial_picture(resize(photo, shape, preprocessing), preprocessing)
        pixels = run_session(first, picture)[PIXELS][0]
        expected = task.predictor.network_input(image_from(picture.numpy(), preprocessing))
        agreements.append(_agreement(expected, pixels, _GREY_LEVELS / 255 / min(preprocessing.std)))
        for whole, runner in wholes:
            ours, theirs = task.export.predicted(runner, pixels, shape), run_session(whole, picture)
            agreements += [_agreement(ours[name], theirs[name], 10 * TOLERANCE) for name in task.export.answer_axes]
    return min(agreements)
