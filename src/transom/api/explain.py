"""`explain`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transom.api.model import Model, list_images
from transom.api.sources import open_network
from transom.data.images import image_from
from transom.data.listing import text_name
from transom.engine.devices import pick_device
from transom.errors import InputError, unknown
from transom.files import claim_folder, write_atomically
from transom.models.spec import ModelSpec
from transom.report.explain import explain_image
from transom.report.gradcam import class_heat
from transom.report.pages import encoded, write_page

PAGE = "explain.html"
_MARKER = ".explain"


def _find_class(spec: ModelSpec, wanted: str | int | None) -> int | None:
    """By name, by any one of a name's synonyms, by synset or by index."""
    if wanted is None:
        return None
    text = str(wanted).strip().lower()
    spellings = ([name.lower()] for name in spec.classes), ([each] for each in spec.class_ids)
    synonyms = (name.lower().split(", ") for name in spec.classes)
    for group in (*spellings, synonyms) if isinstance(wanted, str) else ():
        if len(found := [index for index, names in enumerate(group) if text in names]) == 1:
            return found[0]
        if found:
            raise InputError(f"{wanted!r} names several classes; give one of the indices {found}")
    if text.isdecimal() and int(text) < len(spec.classes):
        return int(text)
    raise unknown("class", wanted, spec.classes)


def _point(pixel: str | tuple[int, int] | None, height: int, width: int) -> tuple[float, float]:
    if pixel is None:
        return 0.5, 0.5
    found = re.fullmatch(r"\W*?(\d+)\s*,\s*(\d+)\W*", str(pixel))
    if not found or int(found[1]) >= width or int(found[2]) >= height or "-" in str(pixel):
        raise InputError(f"--pixel takes X,Y inside the {width}x{height} image, not {pixel!r}")
    return (int(found[1]) + 0.5) / width, (int(found[2]) + 0.5) / height


def _slug(name: object) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", Path(str(name)).stem)[:40]


def grad_cam(model: Model, image: Any, label: str | int | None = None) -> tuple[int, np.ndarray]:
    """The index of `label` or of the predicted class, and its heat (h, w) from 0 to 1 over the whole upright image."""
    if model.network is None:
        raise InputError("Grad-CAM needs gradients, which an ONNX file does not give; use the model folder")
    spec = model.task.spec
    return class_heat(model.task, model.network, image_from(image, spec.preprocessing), _find_class(spec, label))


def explain(
    model: str | Path,
    *images: Any,
    out: str | Path,
    compare: Sequence[str | Path] = (),
    label: str | int | None = None,
    pixel: str | tuple[int, int] | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Write Grad-CAM, feature maps, one pixel's attention and its receptive field, as PNGs and one page.

    `label` is the class to explain, by default the predicted one. `pixel` is (x, y), by default the centre.
    """
    out, listed = Path(out), list_images(images)
    names = [model, *([compare] if isinstance(compare, str | Path) else compare)]
    opened = [open_network(name) for name in names]
    labels = [_find_class(task.spec, label) for task, _ in opened]
    if not listed:
        raise InputError("give at least one image")
    for image in listed:
        if isinstance(image, InputError):
            raise image
        _point(pixel, *image_from(image).shape[1:])
    sections, results = [], []
    with claim_folder(out, _MARKER):
        (out / _MARKER).touch()
        for number, image in enumerate(listed, 1):
            title = text_name(str(image)) if isinstance(image, str | Path) else f"image {number}"
            columns = []
            for place, (name, (task, network), wanted) in enumerate(zip(names, opened, labels, strict=True), 1):
                pixels = image_from(image, task.spec.preprocessing)
                found = explain_image(
                    task, network.to(pick_device(device)), pixels, wanted, _point(pixel, *pixels.shape[1:])
                )
                prefix = f"{number}-{_slug(title)}.{place}-{_slug(name)}"
                files = {
                    panel.stem: (out / f"{prefix}.{panel.stem}.png", panel)
                    for row in found.rows.values()
                    for panel in row
                }
                for path, panel in files.values():
                    write_atomically(path, encoded(panel.picture))
                columns.append({"name": text_name(Path(name).name), "rows": found.rows})
                about = {
                    "image": title,
                    "model": str(name),
                    "label": task.spec.classes[found.label],
                    "index": found.label,
                }
                results.append(about | {"heat": found.heat.tolist(), "files": {k: str(v[0]) for k, v in files.items()}})
            sections.append({"name": Path(title).name, "models": columns})
        write_page(out / PAGE, "explain.html", title="What the model sees", images=sections)
    return {"page": str(out / PAGE), "explanations": results}
