import sys
import time
from contextlib import closing
from typing import Annotated

from cyclopts import Parameter

import transom
from transom.cli.output import Device, Json, ModelName, Precision, print_prediction, show
from transom.cli.patterns import expanded
from transom.cli.summary import MOST_LISTED, Summary, TrackSummary
from transom.errors import plain

_Coordinates = Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)]


def run(
    model: ModelName,
    /,
    *images: str,
    out: str | None = None,
    format: list[str] | None = None,
    threshold: float | None = None,
    track: bool = False,
    line: _Coordinates = None,
    zone: _Coordinates = None,
    every: int = 1,
    classes: list[str] | None = None,
    pixel_size: str | None = None,
    replace_guesses: bool = False,
    multi_scale: bool = False,
    flip: bool = False,
    device: Device = "auto",
    precision: Precision = "auto",
    json: Json = False,
) -> None:
    """Run a model on images, a video or a camera.

    Args:
        images: Image files, folders of them, videos, a camera's number such as 0, or an rtsp:// or http:// address.
        out: A folder for the results.
        format: What goes there: csv, regions, folders, coco, yolo, labelme, label-studio, mot, or the default,
            overlay, which is each result as JSON and as a picture or video. May be repeated.
        threshold: The least score of an answer; below it, a classifier is unsure. The default is the model's own.
        track: Give each object an id that lasts from frame to frame.
        line: X0,Y0,X1,Y1 in pixels: track, and count the objects that cross this line. May be repeated.
        zone: X,Y,X,Y,X,Y... in pixels: track, and count and time the objects in this polygon. May be repeated.
        every: Take only one frame in so many.
        classes: A,B: report only the objects of these classes.
        pixel_size: A pixel's side, such as 0.5um: measure each instance or connected region in that unit.
        replace_guesses: Renew the unchanged pre-labels in --out, even though a person has corrected others there.
        multi_scale: For a segmenter, average six scales from 0.5 to 1.75.
        flip: For a segmenter, average with the mirrored image.
    """
    from transom.api.predicting.predict import Predicting

    job = Predicting(
        model,
        expanded(images),
        out,
        format,
        threshold,
        track=track,
        line=line,
        zone=zone,
        every=every,
        classes=classes,
        pixel_size=pixel_size,
        replace_guesses=replace_guesses,
        multi_scale=multi_scale,
        flip=flip,
        device=device,
        precision=precision,
    )
    total, live, tracked = job.inputs.total, job.inputs.live, job.following.track
    listed = json or live or (total is not None and total <= MOST_LISTED)
    summary = TrackSummary(job.model.classes) if tracked else Summary(job.model.classes)
    unread, frames, started = 0, 0, time.perf_counter()
    try:
        with closing(iter(job)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, transom.InputError):
                    print(f"error: {plain(outcome)}", file=sys.stderr)
                    unread += 1
                    continue
                frames += "frame" in outcome
                summary.add(outcome)
                if listed:
                    show(outcome, json, print_prediction)
    except KeyboardInterrupt:
        if not live:  # it is how a camera ends
            raise
    rate = summary.results / (time.perf_counter() - started)
    if summary.results and not json and (tracked or not listed):
        summary.print()
        print(f"results: {plain(out)}" if out else "For each image's result, add --json, or --out DIR --format csv.")
    if frames or summary.results > MOST_LISTED:
        print(f"{rate:.1f} {'frames' if frames else 'images'} a second", file=sys.stderr)
    if unread:
        sys.exit(2)
