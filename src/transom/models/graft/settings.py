"""The settings of a fit."""

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat

from transom.models.spec import Share


class FitSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    steps: int = Field(default=1200, ge=0, le=100_000_000)
    batch_size: int = Field(default=8, ge=1, le=4096)
    image_size: int = Field(default=224, ge=4, le=1024)
    lr: PositiveFloat = 1.2e-3  # relative to each tensor's own scale
    matrix_lr: PositiveFloat = 1e-3
    rank: int = Field(default=32, ge=1, le=1024)
    frozen_stages: int = Field(default=0, ge=0, le=3)  # the first stages, which stay as they start
    inner_weights: tuple[NonNegativeFloat, NonNegativeFloat] = (1, 0.15)  # of the inner maps' loss, first and last
    logit_weight: NonNegativeFloat = 0.25
    pooled_share: float = Field(default=0.1, ge=0, lt=1)  # of a GSA layer's attention; less is penalised
    dino_weight: NonNegativeFloat = 0  # of the second teacher's loss
    dino: str = "facebook/dinov2-small"  # that teacher: a name on the Hub, or a folder
    max_aspect: float = Field(default=4 / 3, ge=1, le=10)  # how far a crop may be stretched
    max_size: int | None = Field(default=None, ge=1, le=1024)  # a third of the steps take a larger side, up to this
    colour: Share = 0.3  # the shares of the photos whose colours are changed,
    grey: Share = 0  # that are made grey,
    blends: Share = 0.15  # that have another shine through,
    mosaics: Share = 0  # and that are four in one
    seed: int = Field(default=0, ge=0, lt=2**63)
