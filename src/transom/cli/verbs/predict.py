import sys
from collections import Counter
from contextlib import closing
from typing import TYPE_CHECKING

import transom
from transom.cli.output import Device, Json, ModelName, Precision, print_prediction, show, table
from transom.errors import plain

if TYPE_CHECKING:
    from transom.api.predicting.result import Result

_MOST_LISTED = 20


class _Summary:
    """How often each class was the answer."""

    def __init__(self, classes: list[str]) -> None:
        self.classes, self.results, self.unanswered = classes, 0, 0
        self.images: Counter[int] = Counter()
        self.answers: Counter[int] = Counter()

    def add(self, result: "Result") -> None:
        answers = result.prediction.answers()
        self.results += 1
        self.unanswered += not answers
        self.images.update(set(answers))
        self.answers.update(answers)

    def print(self, out: str | None) -> None:
        commonest = self.answers.most_common(_MOST_LISTED)
        rows = [("class", "images", "objects"), *((self.classes[i], self.images[i], count) for i, count in commonest)]
        if commonest:
            table(row[: 2 if self.answers == self.images else 3] for row in rows)
        if others := len(self.answers) - len(commonest):
            print(f"and {others} more classes")
        print(f"{self.results} images" + f", {self.unanswered} with no answer" * bool(self.unanswered))
        print(f"results: {plain(out)}" if out else "For each image's result, add --json, or --out DIR --format csv.")


def run(
    model: ModelName,
    /,
    *images: str,
    out: str | None = None,
    format: list[str] | None = None,
    threshold: float | None = None,
    multi_scale: bool = False,
    flip: bool = False,
    device: Device = "auto",
    precision: Precision = "auto",
    json: Json = False,
) -> None:
    """Run a model on images, a video or a camera.

    Args:
        images: Image files, folders of them, videos, or a camera's number, such as 0.
        out: A folder for the results.
        format: What goes there: csv, coco, yolo, labelme, label-studio, or the default, overlay, which is each
            result as JSON and as a picture or video. May be repeated.
        threshold: The least score of an answer; below it, a classifier is unsure. The default is the model's own.
        multi_scale: For a segmenter, average six scales from 0.5 to 1.75.
        flip: For a segmenter, average with the mirrored image.
    """
    from transom.api.predicting.predict import Predicting

    job = Predicting(
        model, images, out, format, threshold, multi_scale=multi_scale, flip=flip, device=device, precision=precision
    )
    total, live = job.inputs.total, job.inputs.live
    listed = json or live or (total is not None and total <= _MOST_LISTED)
    summary, unread = _Summary(job.model.classes), 0
    try:
        with closing(iter(job)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, transom.InputError):
                    print(f"error: {plain(outcome)}", file=sys.stderr)
                    unread += 1
                elif listed:
                    show(outcome, json, print_prediction)
                else:
                    summary.add(outcome)
    except KeyboardInterrupt:
        if not live:  # it is how a camera ends
            raise
    if summary.results:
        summary.print(out)
    if unread:
        sys.exit(2)
