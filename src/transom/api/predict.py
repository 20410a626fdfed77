"""`predict` and `demo`."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from transom.api.model import gather, list_images, load
from transom.api.result import Result, Results
from transom.errors import InputError
from transom.files import read_json, write_atomically, write_json
from transom.report.pages import encoded
from transom.tasks.detect.metric import SHOWN_FROM
from transom.tasks.predictions import LabelMap

DEMO_PHOTO = Path(__file__).parents[1] / "assets" / "chelsea.png"
DEMO_CREDIT = "Chelsea the cat, by Stefan van der Walt (CC0)"
_ENDINGS = ("prediction.json", "overlay.jpg", "mask.png")


class _Outputs:
    """Names for each result's files. Only an earlier result for the very same image is ever overwritten."""

    def __init__(self, out: Path, inputs: list[Any]) -> None:
        self.out = out
        self.inputs = {Path(each).resolve() for each in inputs if isinstance(each, str | Path)}
        self.next_copy: dict[str, Iterator[int]] = {}
        out.mkdir(parents=True, exist_ok=True)

    def _free_paths(self, name: str | None, source: str | None) -> list[Path]:
        stem = Path(name).stem[:60] if name else "image"
        while True:
            copy = next(self.next_copy.setdefault(stem, itertools.count(1)))
            paths = [self.out / f"{stem}{f'-{copy}' * (copy > 1)}.{ending}" for ending in _ENDINGS]
            if not any(path.exists() for path in paths):
                return paths
            earlier = read_json(paths[0]) if source and paths[0].exists() else {}
            if source and earlier.get("source") == source and not any(path.resolve() in self.inputs for path in paths):
                return paths

    def write(self, result: Result) -> None:
        source = result.image and str(Path(result.image).resolve())
        record, overlay, mask = self._free_paths(result.image, source)
        if isinstance(result.prediction, LabelMap):
            write_atomically(mask, encoded(Image.fromarray(result.prediction.ids)))
            result["mask"] = str(mask)
        write_atomically(overlay, encoded(result.draw(), "JPEG"))
        result["overlay"] = str(overlay)
        write_json(record, result | {"source": source})


def predict_each(
    model: str | Path, images: Any, out: str | Path | None = None, threshold: float = SHOWN_FROM, **loading: Any
) -> Iterator[Result | InputError]:
    """`predict` as a stream, with an error in place of each image that cannot be read."""
    if not (listed := list_images(images)):
        raise InputError("give at least one image or folder")
    loaded = load(model, **loading)
    outputs = _Outputs(Path(out), listed) if out is not None else None
    for outcome in loaded.stream(listed, threshold):
        if outputs and isinstance(outcome, Result):
            outputs.write(outcome)
        yield outcome


def predict(
    model: str | Path,
    *images: Any,
    out: str | Path | None = None,
    threshold: float = SHOWN_FROM,
    multi_scale: bool = False,
    flip: bool = False,
    device: str = "auto",
) -> Results:
    """Run `model` on images or folders. With `out`, write each result as JSON, as a picture and as a mask."""
    return gather(predict_each(model, images, out, threshold, multi_scale=multi_scale, flip=flip, device=device))


def demo(model: str | Path = "win_tiny") -> Result:
    """Classify the sample photo."""
    result = predict(model, DEMO_PHOTO)[0]
    result["credit"] = DEMO_CREDIT
    return result
