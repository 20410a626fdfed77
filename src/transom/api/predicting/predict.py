"""`predict` and `demo`."""

import os
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from transom.api.predicting.inputs import Inputs
from transom.api.predicting.model import check_threshold, load
from transom.api.predicting.outputs import OutputFiles
from transom.api.predicting.result import Result, Results, gather
from transom.console import progress
from transom.errors import InputError, check_choice
from transom.outputs import WRITERS
from transom.outputs.folder import OutputFolder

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
        **loading: Any,
    ) -> None:
        formats = [format] if isinstance(format, str) else list(format or ())
        for name in formats:
            check_choice("format", name, WRITERS)
        if formats and out is None:
            raise InputError("--format writes files, so give --out a folder for them")
        check_threshold(threshold)
        folder = None if out is None else OutputFolder(Path(out))
        self.inputs = Inputs(*sources, is_output=folder.is_copy) if folder else Inputs(*sources)
        if self.inputs.total == 0:
            raise InputError("give at least one image, folder, video or camera")
        self.model, self.threshold, self.outputs = load(model, **loading), threshold, None
        if folder:
            folder.inputs = set(map(os.path.realpath, self.inputs.named))
            self.outputs = OutputFiles(folder, formats or ["overlay"], self.model.classes)

    def _outcomes(self) -> Iterator[Result | InputError]:
        if self.outputs is None:
            yield from self.model.answers(self.inputs, self.threshold, lambda result: result)
            return
        with self.outputs:
            for outcome in self.model.answers(self.inputs, self.threshold, self.outputs.convert):
                yield outcome if isinstance(outcome, InputError) else self.outputs.write(*outcome)

    def __iter__(self) -> Generator[Result | InputError, None, None]:
        if self.inputs.total == 1:
            yield from self._outcomes()
            return
        with progress("predicting", self.inputs.total) as advance:
            for outcome in self._outcomes():
                advance()
                yield outcome


def predict(
    model: str | Path,
    *images: Any,
    out: str | Path | None = None,
    format: str | Sequence[str] | None = None,
    threshold: float | None = None,
    multi_scale: bool = False,
    flip: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> Results:
    """Run `model` on images, folders or videos.

    With `out`, write the results in each `format`: csv, coco, yolo, labelme, label-studio, or the default, overlay.
    """
    loading: dict[str, Any] = {"multi_scale": multi_scale, "flip": flip, "device": device, "precision": precision}
    return gather(Predicting(model, images, out, format, threshold, **loading))


def demo(model: str | Path = "win_tiny") -> Result:
    """Classify the sample photo."""
    result = predict(model, DEMO_PHOTO)[0]
    result["credit"] = DEMO_CREDIT
    return result
