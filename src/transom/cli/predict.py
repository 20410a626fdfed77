import sys

import transom
from transom.cli.output import Device, Json, ModelName, plain, print_prediction, show


def run(
    model: ModelName,
    /,
    *images: str,
    out: str | None = None,
    threshold: float = 0.3,
    multi_scale: bool = False,
    flip: bool = False,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Run a model on images.

    Args:
        images: Image files, or folders of them.
        out: A folder for each result as JSON, as a picture and, for a segmenter, as a mask.
        threshold: The least score of a reported object.
        multi_scale: For a segmenter, average six scales from 0.5 to 1.75.
        flip: For a segmenter, average with the mirrored image.
    """
    from transom.api.predict import predict_each

    unread = 0
    for outcome in predict_each(model, images, out, threshold, multi_scale=multi_scale, flip=flip, device=device):
        if isinstance(outcome, transom.InputError):
            print(f"error: {plain(outcome)}", file=sys.stderr)
            unread += 1
        else:
            show(outcome, json, print_prediction)
    if unread:
        sys.exit(2)
