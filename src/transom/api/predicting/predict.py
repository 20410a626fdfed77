"""`predict` and `demo`."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from transom.api.predicting.following import Following
from transom.api.predicting.inputs import Inputs
from transom.api.predicting.model import check_threshold, load
from transom.api.predicting.outputs import OutputFiles
from transom.api.predicting.result import Result, Results, gather
from transom.console import progress
from transom.errors import InputError, check_choice
from transom.outputs import WRITERS
from transom.outputs.clips import ClipWriter
from transom.outputs.folder import OutputFolder
from transom.tasks.answers.measures import parse_pixel_size

DEMO_PHOTO = Path(__file__).parents[2] / "assets" / "chelsea.png"
DEMO_CREDIT = "Chelsea the cat, by Stefan van der Walt (CC0)"


class Predicting:
    """One call of `predict`. Iterating gives each image's result, or the error for one that cannot be read."""

    def __init__(
        self,
        model: str | Path,
        sources: Sequence[Any],
        out: str | Path | None,
        format: str | Sequence[str] | None,
        threshold: float | None,
        *,
        track: bool = False,
        line: Any = None,
        zone: Any = None,
        every: int = 1,
        classes: str | Sequence[str] | None = None,
        pixel_size: str | None = None,
        replace_guesses: bool = False,
        **loading: Any,
    ) -> None:
        formats = [format] if isinstance(format, str) else list(format or ())
        for name in formats:
            check_choice("format", name, WRITERS)
        if formats and out is None:
            raise InputError("--format writes files, so give --out a folder for them")
        check_threshold(threshold)
        parse_pixel_size(pixel_size)
        self._pixel_size, self._measures = pixel_size, pixel_size is not None or "regions" in formats
        self.following = Following.of(track or "mot" in formats, line, zone, classes)
        if "events" in formats and not self.following.places:
            raise InputError("--format events lists what is counted, so give --line or --zone")
        formats = formats or ["overlay"]
        if self.following.places:
            formats.append("events")
        folder = None if out is None else OutputFolder(Path(out))
        listing = partial(Inputs, *sources, every=every, as_frames=self.following.track)
        self.inputs = listing(sieve=folder.without_copies) if folder else listing()
        if self.inputs.total == 0:
            raise InputError("give at least one image, folder, video or camera")
        self.model, self.threshold, self.outputs = load(model, **loading), threshold, None
        if folder:
            folder.inputs = set(map(os.path.realpath, self.inputs.named))
            self.outputs = OutputFiles(folder, formats, self.model.classes, replace_guesses)

    def _finish(self, result: Result) -> Any:
        """The slow work on a result, for the worker threads."""
        if self._measures:
            result["measures"] = result.measure(self._pixel_size)
        return self.outputs.convert(result) if self.outputs else result

    def _outcomes(self) -> Generator[Result | InputError, None, None]:
        if self.outputs is None:
            yield from self.model.answers(self.inputs, self.threshold, self._finish, self.following)
            return
        of_videos = [writer for writer in self.outputs.writers.values() if isinstance(writer, ClipWriter)]
        with self.outputs:
            for outcome in self.model.answers(self.inputs, self.threshold, self._finish, self.following):
                yield outcome if isinstance(outcome, InputError) else self.outputs.write(*outcome)
                for writer in of_videos:
                    while writer.refusals:
                        yield writer.refusals.pop(0)

    def __iter__(self) -> Generator[Result | InputError, None, None]:
        if self.inputs.total == 1:
            yield from self._outcomes()
            return
        with progress("predicting", self.inputs.total) as advance, closing(self._outcomes()) as outcomes:
            for outcome in outcomes:
                advance()
                yield outcome


def predict(
    model: str | Path,
    *images: Any,
    out: str | Path | None = None,
    format: str | Sequence[str] | None = None,
    threshold: float | None = None,
    track: bool = False,
    line: Any = None,
    zone: Any = None,
    every: int = 1,
    classes: str | Sequence[str] | None = None,
    pixel_size: str | None = None,
    replace_guesses: bool = False,
    multi_scale: bool = False,
    flip: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> Results:
    """Run `model` on images, folders or videos.

    With `out`, write the results in each `format`: csv, regions, folders, coco, yolo, labelme, label-studio, mot, or by
    default overlay. With regions, or with a `pixel_size` such as "0.5um", each result also has its `measures`.
    `replace_guesses` renews unchanged pre-labels even in a folder where a person has corrected others.
    `track`, `line`, `zone`, `every` and `classes` are as for `Model.stream`.
    """
    loading: dict[str, Any] = {"multi_scale": multi_scale, "flip": flip, "device": device, "precision": precision}
    video: dict[str, Any] = {"track": track, "line": line, "zone": zone, "every": every, "classes": classes}
    writing: dict[str, Any] = {"pixel_size": pixel_size, "replace_guesses": replace_guesses}
    with closing(iter(Predicting(model, images, out, format, threshold, **video, **writing, **loading))) as outcomes:
        return gather(outcomes)


def demo(model: str | Path = "win_tiny") -> Result:
    """Classify the sample photo."""
    result = predict(model, DEMO_PHOTO)[0]
    result["credit"] = DEMO_CREDIT
    return result
