"""A trained model, ready to predict."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from transom.api.result import Result, Results
from transom.api.sources import is_onnx, open_network
from transom.data.images import image_from
from transom.data.listing import walk
from transom.engine.devices import pick_device
from transom.errors import FileError, InputError, require_extra
from transom.tasks.base import Runner, Task
from transom.tasks.detect.metric import SHOWN_FROM
from transom.tasks.predictions import Objects
from transom.tasks.registry import task_named
from transom.tasks.segment.task import Segment


class UnreadableImages(InputError):
    """Some images could not be read. `results` holds the results of the others."""

    def __init__(self, errors: list[InputError], results: Results) -> None:
        super().__init__("\n".join(map(str, errors)))
        self.errors, self.results = errors, results


def list_images(images: Any) -> list[Any]:
    """One image or any nesting of them -> a flat list, with folders opened."""
    if isinstance(images, str | Path) and Path(images).is_dir():
        return list(walk(images)) or [FileError(images, "holds no images")]
    is_array = isinstance(images, np.ndarray | Tensor)
    if (is_array and images.ndim == 4) or (
        isinstance(images, Iterable) and not is_array and not isinstance(images, str | bytes | Image.Image)
    ):
        return [image for each in images for image in list_images(each)]
    return [images]


def gather(outcomes: Iterable[Result | InputError]) -> Results:
    """Finish the work before raising for the images that could not be read."""
    done = list(outcomes)
    results = Results(each for each in done if isinstance(each, Result))
    if errors := [each for each in done if isinstance(each, InputError)]:
        raise UnreadableImages(errors, results)
    return results


class Model:
    """`network` is the PyTorch module, or `None` for an ONNX file."""

    def __init__(self, task: Task, run: Runner, network: nn.Module | None) -> None:
        self.task, self.run, self.network = task, run, network
        self.classes = task.spec.classes

    def __repr__(self) -> str:
        return f"<transom.Model {self.task.spec.architecture}: {self.task.name}, {len(self.classes)} classes>"

    def predict(self, images: Any, threshold: float = SHOWN_FROM) -> Results:
        """Results for paths, folders, PIL images, arrays (H, W, C) or tensors (C, H, W): one, or a list of them.

        `threshold` is the least score of a reported object.
        """
        return gather(self.stream(list_images(images), threshold))

    def stream(self, images: list[Any], threshold: float = SHOWN_FROM) -> Iterator[Result | InputError]:
        """Yield a result, or the reason for none, for each image of `list_images`, holding only a batch at a time."""
        if not 0 <= threshold <= 1:
            raise InputError(f"the threshold is a score from 0 to 1, not {threshold}")
        size = self.task.predict_batch_size()
        for start in range(0, len(images), size):
            readable, prepared = [], []
            for image in images[start : start + size]:
                read = partial(image_from, image, self.task.spec.preprocessing)
                try:
                    if isinstance(image, InputError):
                        raise image
                    prepared.append(self.task.prepare(read()))
                    readable.append((str(image) if isinstance(image, str | Path) else None, read))
                except InputError as error:
                    yield error
            with torch.no_grad():
                predictions = self.task.predict(self.run, prepared) if prepared else []
            for (name, read), found in zip(readable, predictions, strict=True):
                shown = found.select(found.scores >= threshold) if isinstance(found, Objects) else found
                yield Result(name, shown, self.classes, read)


def load(model: str | Path, *, device: str = "auto", multi_scale: bool = False, flip: bool = False) -> Model:
    """Open a name, a model folder, a run folder or an ONNX file. `multi_scale` and `flip` are for segmenters."""
    network = None
    if is_onnx(model):
        require_extra("onnx", "onnxruntime")
        from transom.deploy.runtime import open_onnx

        spec, run = open_onnx(Path(model))
        task = task_named(spec.task)(spec)
    else:
        task, network = open_network(model)
        run = task.runner(network.to(pick_device(device)))
    if multi_scale or flip:
        if not isinstance(task, Segment):
            raise InputError(f"multi-scale and flip testing are for segmenters, and this model's task is {task.name}")
        task = Segment(task.spec, multi_scale, flip)
    return Model(task, run, network)
