"""Pictures of what a model looks at."""

from typing import NamedTuple

import matplotlib
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor, nn

from transom.backbones.protocol import backbone_of
from transom.backbones.pyramid import Pyramid
from transom.data.media.images import to_pil
from transom.models.attention_probe import Look, look_from, recorded_qkv
from transom.report.drawing import draw
from transom.report.gradcam import Evidence, find_evidence, whole_input
from transom.tasks.anomaly.answer import Anomaly
from transom.tasks.pixels import scaled, shape_of
from transom.tasks.task import Task

_DRAWN_AT, _LONGEST_INPUT, _CHANNELS_SHOWN, _LINES_SHOWN = 448, 896, 3, 3

Point = tuple[float, float]  # x and y, as shares of the width and the height


class Panel(NamedTuple):
    stem: str  # for its file
    caption: str
    picture: Image.Image


Rows = dict[str, list[Panel]]


class Explained(NamedTuple):
    evidence: Evidence
    rows: Rows


def _coloured(
    values: Tensor, size: tuple[int, int], colours: str, smooth: bool, top: float | None = None
) -> Image.Image:
    """(H, W) from 0 to `top`, or to their largest -> a picture of `size`."""
    unit = (values / (top or values.max().clamp(min=1e-20))).float().cpu()
    unit = F.interpolate(unit[None, None], size[::-1], mode="bilinear" if smooth else "nearest-exact")[0, 0]
    return Image.fromarray(matplotlib.colormaps[colours](unit.numpy(), bytes=True)[..., :3])


def _heat_over(photo: Image.Image, values: Tensor, smooth: bool = True, top: float | None = None) -> Image.Image:
    colours = _coloured(values, photo.size, "turbo" if smooth else "inferno", smooth, top)
    return Image.blend(photo, colours, 0.55 if smooth else 0.7)


def _feature_sheet(features: Tensor, size: tuple[int, int]) -> Image.Image:
    """The first channels of (H, W, C), each stretched to its own range: the same channels in every model."""
    sheet, (width, height) = Image.new("RGB", size, "white"), (side // _CHANNELS_SHOWN for side in size)
    for index in range(_CHANNELS_SHOWN**2):
        channel, (row, column) = features[..., index], divmod(index, _CHANNELS_SHOWN)
        tile = _coloured(channel - channel.min(), (max(1, width - 2), max(1, height - 2)), "viridis", smooth=False)
        sheet.paste(tile, (column * width, row * height))
    return sheet


def _marked(picture: Image.Image, point: Point) -> Image.Image:
    ImageDraw.Draw(picture).circle((point[0] * picture.width, point[1] * picture.height), 4, "#00e676", "black")
    return picture


def _attention_picture(photo: Image.Image, look: Look, halo: int) -> Image.Image:
    picture = _heat_over(photo, look.plain.sqrt(), smooth=False)
    pen, (rows, columns) = ImageDraw.Draw(picture), look.window.nonzero().unbind(1)
    across, down = photo.width / look.plain.shape[1], photo.height / look.plain.shape[0]
    for margin, colour in ((halo, "#4fc3f7"), (0, "white")):
        left, right = float(columns.min() - margin) * across, float(columns.max() + 1 + margin) * across
        pen.rectangle(
            (left, float(rows.min() - margin) * down, right, float(rows.max() + 1 + margin) * down), None, colour, 2
        )
    if look.cells is not None:
        radii = (look.pooled / look.pooled.max().clamp(min=1e-20)).sqrt() * 12
        for row, column, radius in zip(
            look.cells.row.tolist(), look.cells.column.tolist(), radii.tolist(), strict=True
        ):
            if radius >= 1:
                pen.circle(((column + 0.5) * across, (row + 0.5) * down), radius, None, "#ffd54f", 2)
    return picture


def _shares(look: Look) -> str:
    inside = float(look.plain[look.window].sum())
    parts = {"window": inside, "halo": float(look.plain[~look.window].sum()), "pooled": float(look.pooled.sum())}
    return ", ".join(f"{name} {share:.0%}" for name, share in parts.items() if share)


def _inner_rows(task: Task, network: nn.Module, image: Tensor, photo: Image.Image, point: Point) -> Rows:
    """The backbone's maps, attention and receptive field, as far as it has them."""
    backbone, device = backbone_of(network), next(network.parameters()).device
    if not backbone.widths:
        return {}
    pixels = whole_input(image, task.spec.preprocessing, _LONGEST_INPUT).to(device).requires_grad_()
    with torch.enable_grad(), recorded_qkv(backbone) as recorded:
        maps = backbone.forward_stages(pixels)
        (reach,) = torch.autograd.grad(maps[-1][(0, *_token_at(maps[-1], point))].square().sum(), pixels)
    field = reach[0].abs().sum(0)
    looks = []
    for stage, part in enumerate(backbone.layers if isinstance(backbone, Pyramid) else (), 1):
        for index, layer in list(enumerate((each for each in part.modules() if each in recorded), 1))[-2:]:
            look = look_from(layer, recorded[layer], *_token_at(recorded[layer], point))
            picture = _marked(_attention_picture(photo, look, layer.windows.halo), point)
            looks.append(Panel(f"attention-{stage}-{index}", f"stage {stage}, block {index}: {_shares(look)}", picture))
    field_picture = _coloured(field.clamp(max=field.flatten().quantile(0.999)).sqrt(), photo.size, "inferno", True)
    return {
        "Feature maps": [
            Panel(f"features-{stage}", f"stage {stage}", _feature_sheet(features[0].detach(), photo.size))
            for stage, features in enumerate(maps, 1)
        ],
        "Attention": looks,
        "Effective receptive field": [Panel("receptive-field", "square-root scale", _marked(field_picture, point))],
    }


def explain_image(task: Task, network: nn.Module, image: Tensor, label: int | None, point: Point) -> Explained:
    """Explain the whole of `image` (3, H, W)."""
    shape, whole = shape_of(image), to_pil(image)
    photo = whole.resize(scaled(shape, _DRAWN_AT / max(shape))[::-1])
    found = find_evidence(task, network, task.predictor.runner(network), image, label, lambda: None)
    answer = draw(whole, found.answer, task.spec.classes, _DRAWN_AT, enlarge=True)
    is_own = isinstance(found.answer, Anomaly)  # its heat has a scale of its own, on which a good image stays cool
    heat = photo if found.label is None else _heat_over(photo, torch.from_numpy(found.heat), top=1 if is_own else None)
    rows = {
        "Answer": [Panel("answer", _summary(found.answer.lines(task.spec.classes)), answer)],
        "Heat map" if is_own else "Grad-CAM": [Panel("heat" if is_own else "gradcam", found.caption, heat)],
    }
    return Explained(found, rows | _inner_rows(task, network, image, photo, point))


def _summary(lines: list[str]) -> str:
    more = f", and {len(lines) - _LINES_SHOWN} more" if len(lines) > _LINES_SHOWN else ""
    return "; ".join(" ".join(line.split()) for line in lines[:_LINES_SHOWN]) + more


def _token_at(features: Tensor, point: Point) -> tuple[int, int]:
    return int(point[1] * features.shape[1]), int(point[0] * features.shape[2])
