"""Learning what is good: one frozen pass fills the bank and sets the limit."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, median
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from transom.console import log
from transom.data.dataset import DataSet, Sample
from transom.data.labels.good_and_bad import GOOD
from transom.errors import FileError, InputError
from transom.models.spec import Preprocessing, Scale, Side
from transom.tasks.anomaly.bank import STAGE, owner_numbers
from transom.tasks.anomaly.predictor import AnomalyHead, AnomalyNet, Inspector
from transom.tasks.anomaly.thresholds import limit_for, raised_towards
from transom.tasks.anomaly.tiling import STEP
from transom.tasks.parts import Objective, Outputs, Resolved
from transom.tasks.parts.fitting import Features, HeadFit
from transom.tasks.pixels import Shape
from transom.tasks.scale import measure_sizes, sides_of

_USUAL_SIDE = 224  # at which backbones are trained, and see a part as a whole
_LEAST_SCALE = 0.5  # any less would blur a scratch away
_LARGEST_SIDE = 1536  # of a square with the working image's area
_MOST_STRETCH = 2.5
_TILE = 512
_LEAST_GOOD, _ENOUGH_GOOD = 3, 19  # images; fewer than the second cannot show a share of 5%


class AnomalySettings(AnomalyHead):
    image_size: Side | None = Field(default=None, ge=STEP, le=2048)  # every image is stretched to this square,
    scale: Scale | None = None  # or else multiplied by this, and taken in tiles; with neither, the data decides


class Source(NamedTuple):
    """Where a view is from."""

    image: str
    group: str
    is_good: bool
    tiles: int  # that the image has


class BankFit(HeadFit[Source]):
    """A view is a whole image, or one of the tiles in which `predict` takes it."""

    pass_share = 0.8
    predictor: Inspector
    network: AnomalyNet

    def views_worth_taking(self, sample: Sample) -> int:
        tiles = self.predictor.tiles
        return int(tiles.counts(sides_of(self.predictor.seen_shape(sample.shape)).long()).prod()) if tiles else 1

    def view(self, sample: Sample, number: int) -> tuple[Tensor, Source]:
        pixels = self.predictor.network_input(sample.image(self.preprocessing))
        if tiles := self.predictor.tiles:
            parts = tiles.cut(pixels)  # each image starts at another, so that a few views of each show every place
            pixels = parts[(zlib.crc32(pixels[:, ::97, ::97].numpy().tobytes()) + number) % len(parts)]
        return pixels, self.target(sample)

    def target(self, sample: Sample) -> Source:
        return Source(sample.name, sample.group or sample.name, sample.label == GOOD, self.views_worth_taking(sample))

    @torch.no_grad()
    def features(self, images: Tensor) -> list[Features]:
        maps = self.network.backbone.forward_stages(images.to(self.device), STAGE + 1)
        return [[each.to("cpu", torch.float32, copy=True)] for each in maps[STAGE]]

    @torch.no_grad()
    def fit(self, progress: Iterable[float], precision: str = "fp32") -> None:
        maps, sources = zip(*((x, source) for (x,), source in self.kept if source.is_good), strict=True)
        owners = owner_numbers([each.image for each in sources], [each.group for each in sources])
        good, bad = self.network.fill(maps, owners).numpy(), defaultdict[str, float](float)
        for (x,), source in self.kept:
            if not source.is_good:
                largest = float(self.network.distances(x[None].to(self.device)).max())
                bad[source.image] = max(bad[source.image], largest)
        limit = limit_for(good, self.predictor.head.false_alarms / fmean(each.tiles for each in sources))
        self.network.limit.fill_(raised_towards(limit, good, np.array(list(bad.values()))))

    def outputs(self, features: Features, size: Shape) -> Outputs:
        return {"heat": self.network.heat(features[0][None].to(self.device)).cpu()}


def _sizing(shapes: Sequence[Shape]) -> dict[str, Any]:
    """Small images are seen whole at the backbone's own size. Large ones keep enough pixels for their small defects."""
    side, stretch = median(math.sqrt(math.prod(each)) for each in shapes), median(max(s) / min(s) for s in shapes)
    if side * _LEAST_SCALE <= _USUAL_SIDE and stretch <= _MOST_STRETCH:
        return {"image_size": _USUAL_SIDE}
    return {"scale": round(min(max(_USUAL_SIDE / side, _LEAST_SCALE), _LARGEST_SIDE / side, 4), 4)}


class AnomalyObjective(Objective[AnomalySettings, None, None]):
    settings_type = AnomalySettings
    tunes = False

    @classmethod
    def resolve(cls, settings: AnomalySettings, data: DataSet) -> Resolved:
        shapes = [sample.shape for sample in data.splits["train"] if sample.label == GOOD]
        if len(shapes) < _LEAST_GOOD:
            cause = f"leaves {len(shapes)} good images to train on, and learning what is good needs {_LEAST_GOOD}"
            raise FileError(data.root, f"{cause} or more; about 100 are advisable")
        if len(shapes) < _ENOUGH_GOOD:
            log.warning("warning: with only %d good images to train on, the threshold is a rough guess", len(shapes))
        if settings.image_size and settings.scale:
            raise InputError("image_size stretches each image to a square, and scale multiplies it; give one of them")
        if not (settings.image_size or settings.scale):
            settings = settings.model_copy(update=_sizing(shapes))
        if settings.scale:
            sizes = measure_sizes(shapes)
            return Resolved(settings, Preprocessing(size=None, scale=settings.scale, trained_sizes=sizes, tile=_TILE))
        size = round((settings.image_size or _USUAL_SIDE) / STEP) * STEP
        return Resolved(settings, Preprocessing(size=size, crop_pct=1, crop_mode="squash"))

    @classmethod
    def settings_for(cls, preprocessing: Preprocessing) -> dict[str, Any]:
        return {"image_size": preprocessing.size} if preprocessing.size else {"scale": preprocessing.scale}

    def head_fit(self, network: nn.Module, rate: float) -> BankFit:
        return BankFit(self.predictor, network)

    def example_shape(self, samples: Sequence[Sample]) -> Shape:
        shape, tile = cast(Inspector, self.predictor).seen_shape(samples[0].shape), self.spec.preprocessing.tile
        return (min(shape[0], tile), min(shape[1], tile)) if tile else shape

    def _has_no_steps(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("an anomaly model is not trained by steps: its bank holds the frozen backbone's features")

    example = collate = loss = _has_no_steps
