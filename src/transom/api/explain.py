"""`explain`."""

import re
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from transom.api.predicting.inputs import list_images
from transom.api.predicting.model import Model
from transom.api.sources import open_network
from transom.data.listing import text_name
from transom.data.media.images import encoded, image_from
from transom.engine.devices import pick_device
from transom.errors import InputError, unknown
from transom.fast import autocast
from transom.files import OwnFiles
from transom.models.spec import ModelSpec
from transom.report.explain import Explained, Panel, Rows, explain_image
from transom.report.folder import output_folder
from transom.report.gradcam import Evidence, find_evidence
from transom.report.pages import render

PAGE = "explain.html"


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


def grad_cam(
    model: Model, image: Any, label: str | int | None = None, pause: Callable[[], None] = lambda: None
) -> Evidence:
    """What speaks for `label`, or for the predicted class. `pause` is called between a large image's pieces."""
    if model.network is None:
        raise InputError("Grad-CAM needs gradients, which an ONNX file does not give; use the model folder")
    task, network = model.task, model.network
    pixels, index = image_from(image, task.spec.preprocessing), _find_class(task.spec, label)
    with autocast(next(network.parameters()).device, model.precision):
        return find_evidence(task, network, model.run, pixels, index, pause)


def _images_to_explain(images: Sequence[Any], out: Path) -> list[Any]:
    """A folder of images may hold `out`, whose pictures are not input."""
    earlier = OwnFiles(out.resolve(), "explain")

    def is_output(image: Any) -> bool:
        return isinstance(image, str | Path) and earlier.wrote(Path(image).resolve())

    listed = [image for image in list_images(images) if not is_output(image)]
    if not listed:
        raise InputError("give at least one image")
    for image in listed:
        if isinstance(image, InputError):
            raise image
    return listed


def _write_pictures(files: OwnFiles, prefix: str, found: Explained) -> dict[str, str]:
    paths = {}
    for panel in chain(*found.rows.values()):
        files.write(path := files.folder / f"{prefix}.{panel.stem}.png", encoded(panel.picture))
        paths[panel.stem] = str(path)
    return paths


def _side_by_side(models: list[tuple[str, Rows]]) -> dict[str, list[tuple[str, list[Panel]]]]:
    """For each kind of picture, the models that have it, with their panels."""
    rows: dict[str, list[tuple[str, list[Panel]]]] = {}
    for name, own in models:
        for row, panels in own.items():
            rows.setdefault(row, []).extend([(name, panels)] if panels else [])
    return {row: shown for row, shown in rows.items() if shown}


def explain(
    model: str | Path,
    *images: Any,
    out: str | Path,
    compare: Sequence[str | Path] = (),
    label: str | int | None = None,
    pixel: str | tuple[int, int] | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Write the answer, Grad-CAM, feature maps, one pixel's attention and its receptive field, as PNGs and one page.

    `label` is the class to explain, by default the predicted one. `pixel` is (x, y), by default the centre.
    """
    out, listed = Path(out), _images_to_explain(images, Path(out))
    names = [model, *([compare] if isinstance(compare, str | Path) else compare)]
    opened = [(task, network.to(pick_device(device))) for task, network in map(open_network, names)]
    labels = [_find_class(task.spec, label) for task, _ in opened]
    points = [_point(pixel, *image_from(image, opened[0][0].spec.preprocessing).shape[1:]) for image in listed]
    sections, results = [], []
    with output_folder(out, "explain") as files:
        files.check(out / PAGE)
        for number, (image, point) in enumerate(zip(listed, points, strict=True), 1):
            title = text_name(str(image)) if isinstance(image, str | Path) else f"image {number}"
            columns = []
            for place, (name, (task, network), wanted) in enumerate(zip(names, opened, labels, strict=True), 1):
                found = explain_image(task, network, image_from(image, task.spec.preprocessing), wanted, point)
                columns.append((text_name(Path(name).name), found.rows))
                results.append(
                    {
                        "image": title,
                        "model": str(name),
                        **found.evidence.describe(),
                        "answer": found.evidence.answer.describe(task.spec.classes),
                        "heat": found.evidence.heat.tolist(),
                        "files": _write_pictures(files, f"{number}-{_slug(title)}.{place}-{_slug(name)}", found),
                    }
                )
            sections.append({"name": Path(title).name, "rows": _side_by_side(columns)})
        files.write(out / PAGE, render("explain.html", title="What the model sees", images=sections))
    return {"page": str(out / PAGE), "explanations": results}
