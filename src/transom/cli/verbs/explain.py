from typing import Annotated

from cyclopts import Parameter

import transom
from transom.cli.output import Device, Json, ModelName, plain, show


def run(
    model: ModelName,
    /,
    *images: str,
    out: str,
    compare: list[str] | None = None,
    label: Annotated[str | None, Parameter(name=["--label", "--class"])] = None,
    pixel: str | None = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Draw the answer, Grad-CAM, feature maps, attention and the receptive field.

    Args:
        images: Image files, or folders of them.
        out: A folder for the PNGs and the page.
        compare: Another model to show alongside. May be repeated.
        label: The class to explain, by name or index. The default is the predicted one.
        pixel: X,Y of the pixel whose attention is drawn. The default is the centre.
    """
    result = transom.explain(model, *images, out=out, compare=compare or (), label=label, pixel=pixel, device=device)
    show(result, json, lambda found: print(plain(found["page"])))
