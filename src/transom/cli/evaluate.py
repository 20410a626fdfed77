import transom
from transom.cli.output import Device, Json, ModelName, print_scores, show


def run(
    model: ModelName,
    data: str,
    /,
    *,
    split: str | None = None,
    multi_scale: bool = False,
    flip: bool = False,
    results: str | None = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Score a model on labelled images.

    Args:
        data: A folder, or its CSV, JSON, YAML or Parquet file.
        split: train, val or test. The default is val.
        multi_scale: For a segmenter, average six scales from 0.5 to 1.75.
        flip: For a segmenter, average with the mirrored image.
        results: For a detector, a COCO results file to write.
    """
    scores = transom.evaluate(
        model, data, split=split, multi_scale=multi_scale, flip=flip, results=results, device=device
    )
    show(scores, json, print_scores)
