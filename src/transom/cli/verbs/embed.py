import transom
from transom.cli.output import Device, Json, ModelName, Precision, print_fields, show
from transom.cli.patterns import expanded


def run(
    model: ModelName,
    /,
    *images: str,
    out: str,
    device: Device = "auto",
    precision: Precision = "auto",
    json: Json = False,
) -> None:
    """Write one vector for each image, for search and clustering.

    Args:
        images: Image files, folders of them, or videos.
        out: The .parquet file to write.
    """
    show(transom.embed(model, *expanded(images), out=out, device=device, precision=precision), json, print_fields)
