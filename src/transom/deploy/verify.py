"""Comparing an exported file with the network that it came from."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torchvision.ops import box_iou

from transom.models.spec import Preprocessing
from transom.tasks.base import Runner, Task
from transom.tasks.pixels import normalise, resize

CHECKED_SIZES = ((33, 47), (225, 223), (448, 448), (96, 513))
TOLERANCE = 1e-3


def trial_batches(task: Task, photo: Tensor) -> Iterator[Tensor]:
    """A blank image, then `photo` (3, H, W) at sizes and batches that were not traced."""
    preprocessing: Preprocessing = task.spec.preprocessing
    yield torch.zeros(1, 3, 64, 64)
    for index, size in enumerate(CHECKED_SIZES):
        image = normalise(resize(photo, size, preprocessing), preprocessing)
        yield (
            torch.stack([image, image.flip(2), image.flip(1)]) if task.batches_in_export and index < 2 else image[None]
        )


def _object_rows(outputs: dict[str, Tensor]) -> Tensor:
    """One row an object, with boxes in hundreds of pixels so that one tolerance serves all columns."""
    parts = [x.float() / (100 if name == "boxes" else 1) for name, x in outputs.items()]
    return torch.cat([x[:, None] if x.ndim == 1 else x.flatten(1) for x in parts], 1)


def _object_difference(ours: dict[str, Tensor], theirs: dict[str, Tensor]) -> float:
    """Rounding may swap near ties, or tip an object over a threshold, so the worst tenth of matches is let go."""
    left, right = _object_rows(ours), _object_rows(theirs)
    if not (len(left) and len(right)):
        return max((float(each["scores"].max()) for each in (ours, theirs) if len(each["scores"])), default=0.0)
    distances = torch.cdist(left, right, p=torch.inf)
    return float(torch.cat([distances.amin(0), distances.amin(1)]).quantile(0.9, interpolation="higher"))


@torch.no_grad()
def largest_difference(task: Task, expected: Runner, actual: Runner, photo: Tensor) -> float:
    """Over the trial batches. It is infinite where shapes differ, and NaN where a value is."""
    differences = []
    for batch in trial_batches(task, photo):
        ours, theirs = expected(batch), actual(batch)
        if "boxes" in ours:
            differences.append(_object_difference(ours, theirs))
        else:
            pairs = [(output, theirs[name]) for name, output in ours.items()]
            differences += [float((a - b).abs().max()) if a.shape == b.shape else torch.inf for a, b in pairs]
    return float(torch.tensor(differences).max())


@torch.no_grad()
def same_answers(task: Task, expected: Runner, actual: Runner, photo: Tensor) -> float:
    """The percentage of top classes, of pixels' classes, or of confident objects that stay the same."""
    same = []
    for batch in trial_batches(task, photo):
        ours, theirs = expected(batch), actual(batch)
        if "boxes" not in ours:
            same.append((ours["logits"].argmax(1) == theirs["logits"].argmax(1)).flatten())
        elif len(ours["boxes"]):
            best = ours["scores"] >= 0.5 * ours["scores"].max()
            alike = box_iou(ours["boxes"][best], theirs["boxes"]) >= 0.75
            same.append((alike & (ours["labels"][best, None] == theirs["labels"])).any(1))
    return 100 * float(torch.cat(same).float().mean()) if same else 100.0
