"""One image's result."""

from collections.abc import Iterable, Sequence
from typing import Any

from PIL import Image

from transom.api.predicting.inputs import Input
from transom.data.media.images import to_pil
from transom.errors import InputError
from transom.report.drawing import draw
from transom.tasks.answers.base import Prediction
from transom.tasks.answers.measures import Measures, area_text, describe_measures, parse_pixel_size

_NOTEBOOK_SIZE = 900
_NOTEBOOK_RESULTS = 24


class Result(dict[str, Any]):
    """What `predict --json` prints, as a dict whose keys are also attributes. `prediction` holds the arrays."""

    def __init__(self, source: Input, shape: tuple[int, int], prediction: Prediction, classes: Sequence[str]) -> None:
        super().__init__(image=source.name, **source.moment, width=shape[1], height=shape[0])
        self.update(prediction.describe(classes))
        self.prediction, self.source, self._classes = prediction, source, classes

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]

    def with_masks(self) -> dict[str, Any]:
        """The same keys, where each of a segmenter's `classes` also has its `mask`, as COCO RLE."""
        return {**self, **self.prediction.describe_fully(self._classes)}

    def lines(self) -> list[str]:
        """The prediction as the command prints it."""
        measures = self.get("measures", {"totals": {}})
        totals = [
            f"total of {name}: count {total['count']}, area {area_text(total['area'], measures['unit'])}"
            for name, total in measures["totals"].items()
        ]
        return [*self.prediction.lines(self._classes), *totals]

    def measure(self, pixel_size: str | None = None) -> Measures:
        """The size and place of each instance or connected region, in pixels or, as in "0.5um", in real units."""
        if not self.prediction.has_regions:
            raise InputError("measuring needs masks, which this model does not give; use the task segment or instances")
        return describe_measures(self.prediction.regions(self._classes), self._classes, parse_pixel_size(pixel_size))

    def picture(self, longest: int | None = None) -> Image.Image:
        """The upright image as the model read it, shrunk if need be to `longest` pixels."""
        return draw(to_pil(self.source.read()), None, self._classes, longest)

    def draw(self, longest: int | None = None) -> Image.Image:
        """The image with the prediction on it. A video's frames keep their size."""
        return draw(to_pil(self.source.read()), self.prediction, self._classes, longest, keep_size="frame" in self)

    def _repr_png_(self) -> bytes:
        from transom.data.media.images import encoded

        return encoded(self.draw(_NOTEBOOK_SIZE))


class Results(list[Result]):
    def _repr_html_(self) -> str:
        from transom.report.pages import data_url

        shown = self[:_NOTEBOOK_RESULTS]
        return "".join(f'<img src="{data_url(result.draw(_NOTEBOOK_SIZE // 2))}"> ' for result in shown)


class UnreadableImages(InputError):
    """Some images could not be read. `results` holds the results of the others."""

    def __init__(self, errors: list[InputError], results: Any) -> None:
        super().__init__("\n".join(map(str, errors)))
        self.errors, self.results = errors, results


def gather(outcomes: Iterable[Result | InputError]) -> Results:
    """Finish the work before raising for the images that could not be read. No frame of a video is kept."""
    results, errors = Results(), []
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            errors.append(outcome)
        else:
            outcome.source.read = outcome.source.reread or outcome.source.read
            results.append(outcome)
    if errors:
        raise UnreadableImages(errors, results)
    return results
