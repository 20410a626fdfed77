"""A trained model, ready to predict."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from transom.api.predicting.following import Following, as_objects, detected, of_classes, scenes
from transom.api.predicting.inputs import Input, Inputs
from transom.api.predicting.result import Result, Results, UnreadableImages, gather
from transom.api.sources import is_onnx, open_network
from transom.engine.devices import pick_device
from transom.engine.inference import CPU, infer, map_ahead, worker_count
from transom.errors import FileError, InputError, require_extra
from transom.fast import autocast, for_inference, has_hooks, resolve_precision
from transom.tasks.parts import Runner
from transom.tasks.pixels import shape_of
from transom.tasks.task import Task
from transom.tracking.follow import WEAK_SHARE, Detected, Outcome
from transom.tracking.places import Place

Output = TypeVar("Output")
_AS_FOUND = Following()


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"the threshold is a score from 0 to 1, not {threshold}")


class Model:
    """`network` is the PyTorch module, or `None` for an ONNX file."""

    def __init__(self, task: Task, network: nn.Module | None, precision: str, file: Runner | None = None) -> None:
        self.task, self.network, self.precision, self._file = task, network, precision, file
        self.classes = task.spec.classes

    @property
    def threshold(self) -> float | list[float] | None:
        """The model's own least score of an object, or of each tag."""
        return self.task.predictor.threshold

    @property
    def device(self) -> torch.device:
        return CPU if self.network is None else next(self.network.parameters()).device

    def run(self, images: Tensor) -> dict[str, Tensor]:
        """The task's `Runner`. It follows `network`, which a caller may have changed, moved or replaced."""
        if self.network is None:
            assert self._file
            return self._file(images)
        with autocast(self.device, self.precision):
            return self.task.predictor.runner(self.network)(images)

    def __repr__(self) -> str:
        return f"<transom.Model {self.task.spec.architecture}: {self.task.name}, {len(self.classes)} classes>"

    def predict(self, images: Any, threshold: float | None = None, **options: Any) -> Results:
        """Results for paths, folders, videos, PIL images, arrays (H, W, C) or tensors (C, H, W): one, or many.

        `threshold` is the least score of an answer. By default it is the model's own. `options` are those of `stream`.
        """
        return gather(self.stream(images, threshold, **options))

    def stream(
        self,
        images: Any,
        threshold: float | None = None,
        *,
        track: bool = False,
        line: Any = None,
        zone: Any = None,
        every: int = 1,
        classes: str | Sequence[str] | None = None,
    ) -> Iterator[Result | InputError]:
        """`predict`, one result at a time and in constant memory. A bad image's error takes its result's place.

        `track` gives each object an `id`. `line` (x0, y0, x1, y1) and `zone` (x, y, x, y, x, y...) count the objects
        there too; each may be a list of several. `every` takes one frame in so many, and `classes` keeps only those.
        """
        following = Following.of(track, line, zone, classes)
        inputs = Inputs(images, every=every, as_frames=following.track)
        return self.answers(inputs, threshold, lambda result: result, following)

    def embed(self, images: Any) -> np.ndarray:
        """One float32 vector of length 1 for each image that `predict` would take: (N, C)."""
        vectors, errors = [], []
        for outcome in self.vectors(Inputs(images)):
            if isinstance(outcome, InputError):
                errors.append(outcome)
            else:
                vectors.append(outcome[1])
        stacked = np.stack(vectors) if vectors else np.zeros((0, 0), np.float32)
        if errors:
            raise UnreadableImages(errors, stacked)
        return stacked

    def answers(
        self,
        inputs: Inputs,
        threshold: float | None,
        then: Callable[[Result], Output],
        following: Following = _AS_FOUND,
    ) -> Generator[Output | InputError, None, None]:
        """`then` of each result. It is called on the worker threads, in no fixed order."""
        check_threshold(threshold)
        predictor, wanted = self.task.predictor, following.wanted(self.classes)
        if following.track:
            return self._tracked(inputs, threshold, then, following.places, wanted)

        def finish(source: Input, shape: tuple[int, int], prediction: Any) -> Output:
            answer = of_classes(predictor.answer(prediction, threshold), wanted)
            return then(Result(source, shape, answer, self.classes))

        return self._infer(inputs, partial(predictor.predict, self.run), finish)

    def _tracked(
        self,
        inputs: Inputs,
        threshold: float | None,
        then: Callable[[Result], Output],
        places: tuple[Place, ...],
        wanted: set[int] | None,
    ) -> Generator[Output | InputError, None, None]:
        """Tracking needs the frames in order, so it runs on the caller's thread, between two stages on the workers."""
        predictor = self.task.predictor
        least = cast(float, self.threshold if threshold is None else threshold)

        def detect(source: Input, image: Tensor, prediction: Any) -> Detected:
            return detected(source, image, predictor.answer(as_objects(prediction), WEAK_SHARE * least))

        def finish(outcome: Outcome) -> Output | InputError:
            if isinstance(outcome, InputError):
                return outcome
            found, scene = outcome
            return then(Result(found.source, found.shape, scene, self.classes))

        with closing(self._infer(inputs, partial(predictor.predict, self.run), detect, lambda image: image)) as frames:
            outcomes = scenes(frames, least, inputs.every, places, wanted)
            yield from map_ahead(finish, outcomes, 1 if inputs.live else worker_count())

    def vectors(self, inputs: Inputs) -> Iterator[tuple[Input, np.ndarray] | InputError]:
        if (network := self.network) is None:
            raise InputError("embedding needs the PyTorch model; give the folder that this file was exported from")

        def compute(prepared: list[Any]) -> list[np.ndarray]:
            with autocast(self.device, self.precision):
                return list(nn.functional.normalize(self.task.predictor.embed(network, prepared).float()).numpy())

        return self._infer(inputs, compute, lambda source, _, vector: (source, vector))

    def _infer(
        self,
        inputs: Inputs,
        compute: Callable[[list[Any]], Sequence[Any]],
        finish: Callable[[Input, Any, Any], Output],
        keep: Callable[[Tensor], Any] = shape_of,
    ) -> Generator[Output | InputError, None, None]:
        """`finish` gets each input, what `keep` took of its image, and its part of what `compute` gave."""

        def prepare(source: Input) -> tuple[Any, Any]:
            image = source.read()
            return keep(image), self.task.predictor.prepare(image)

        def compute_beside_kept(batch: list[Any]) -> list[Any]:
            kept, prepared = zip(*batch, strict=True)
            return list(zip(kept, compute(list(prepared)), strict=True))

        # Hooks expect the images in order.
        in_turn = inputs.live or inputs.total == 1 or (self.network is not None and has_hooks(self.network))
        yield from infer(
            inputs.each(self.task.spec.preprocessing),
            prepare,
            compute_beside_kept,
            lambda source, output: finish(source, *output),
            batch_size=1 if inputs.live else self.task.predictor.batch_size,
            device=self.device,
            total=inputs.total,
            threaded=not in_turn,
        )


def load(
    model: str | Path, *, device: str = "auto", precision: str = "auto", multi_scale: bool = False, flip: bool = False
) -> Model:
    """Open a name, a model folder, a run folder or an ONNX file.

    `precision` is auto, fp32, bf16, fp16 or int8. `multi_scale` and `flip` are for segmenters.
    """
    if is_onnx(model):
        if precision != "auto":
            raise FileError(model, "an ONNX file has the precision that it was exported in; leave --precision out")
        require_extra("onnx", "onnxruntime")
        from transom.deploy.runtime import open_onnx

        spec, run = open_onnx(Path(model), device)
        return Model(Task(spec, multi_scale, flip), None, precision, run)
    place = pick_device(device)
    precision = resolve_precision(precision, place)
    task, network = open_network(model)
    return Model(Task(task.spec, multi_scale, flip), for_inference(network.to(place), precision), precision)
