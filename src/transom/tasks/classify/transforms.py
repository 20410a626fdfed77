"""Augmentation for classifiers."""

import random

from pydantic import Field, FiniteFloat, NonNegativeFloat, field_validator
from timm.data import rand_augment_transform
from timm.data.random_erasing import RandomErasing
from torch import Tensor
from torchvision.transforms import v2

from transom.data.media.images import to_pil
from transom.models.spec import Preprocessing, Share, Side
from transom.tasks.parts import Settings
from transom.tasks.pixels import normalise, resize


def _rand_augment(policy: str, mean: tuple[float, ...]) -> v2.Transform:
    fill = tuple(round(255 * value) for value in mean)
    return rand_augment_transform(policy, {"img_mean": fill, "interpolation": 3})  # Pillow's bicubic


class ClassifySettings(Settings):
    image_size: Side = Field(ge=32)
    crop_pct: float | None = Field(ge=0.1, le=1)  # of the evaluation crop; none squashes the whole image to a square
    min_crop_area: float = Field(gt=0, le=1)  # of a training crop
    flip: Share
    rand_augment: str | None
    erasing: Share
    mixup: NonNegativeFloat
    cutmix: NonNegativeFloat
    smoothing: Share
    class_offsets: list[FiniteFloat] | None = None  # added to the logits in training; none follows from the balance
    class_balance: Share  # 1 makes every class count alike, however rare; tags ignore it

    @field_validator("rand_augment")
    @classmethod
    def _is_policy(cls, policy: str | None) -> str | None:
        if not policy or policy == "none":
            return None
        try:
            _rand_augment(policy, (0, 0, 0))
        except (AssertionError, KeyError):
            raise ValueError("write it as rand-m9-mstd0.5-inc1") from None
        return policy


def augment(image: Tensor, settings: ClassifySettings, preprocessing: Preprocessing) -> Tensor:
    """(3, H, W) -> a normalised crop (3, size, size)."""
    aspect = image.shape[2] / image.shape[1] if preprocessing.crop_mode == "squash" else 1  # as in evaluation
    top, left, height, width = v2.RandomResizedCrop.get_params(
        image, [settings.min_crop_area, 1], [aspect * 3 / 4, aspect * 4 / 3]
    )
    image = resize(image[:, top : top + height, left : left + width], (settings.image_size,) * 2, preprocessing)
    if random.random() < settings.flip:
        image = image.flip(2)
    if settings.rand_augment:
        image = v2.functional.pil_to_tensor(_rand_augment(settings.rand_augment, preprocessing.mean)(to_pil(image)))
    return RandomErasing(settings.erasing, mode="pixel", device="cpu")(normalise(image, preprocessing))


def mix(images: Tensor, targets: Tensor, settings: ClassifySettings) -> tuple[Tensor, Tensor]:
    """Mixup or CutMix of `images` and their `targets` (B, classes), for a batch of any size."""
    strengths = {v2.MixUp: settings.mixup, v2.CutMix: settings.cutmix}
    mixers = [kind(alpha=alpha) for kind, alpha in strengths.items() if alpha]
    return random.choice(mixers)(images, targets) if mixers else (images, targets)
