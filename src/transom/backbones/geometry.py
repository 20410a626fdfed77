"""LGViT's geometries: the window, and each stage's halo and pools."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from transom.errors import check_choice, explain_invalid

FourStages = Field(min_length=4, max_length=4)
Step = Annotated[int, Field(ge=1, le=256)]
Pools = Annotated[list[tuple[Step, Step, Step]], Field(max_length=8)]  # kernel, dilation, stride


class Geometry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    window: Annotated[int, Field(ge=1, le=32)]
    halos: Annotated[list[Annotated[int, Field(ge=0, le=32)]], FourStages]
    pools: Annotated[list[Pools], FourStages]
    taps: Annotated[list[Step], FourStages] | None = None  # shrink each axis to this before pooling


_IMAGENET = Geometry(
    window=7, halos=[3, 2, 1, 0], pools=[[(7, 1, 7), (3, 3, 6)], [(7, 1, 7), (3, 3, 5)], [(7, 1, 7), (3, 3, 4)], []]
)
GEOMETRIES = {
    "auto": _IMAGENET.model_copy(update={"taps": [56, 28, 14, 7]}),
    "imagenet": _IMAGENET,
    "coco": Geometry(
        window=8,
        halos=[4, 3, 2, 1],
        pools=[[(32, 1, 32), (16, 2, 31)], [(8, 1, 8), (8, 2, 15)], [(8, 1, 8), (4, 2, 7)], [(8, 1, 8), (4, 2, 6)]],
    ),
    "ade20k": Geometry(
        window=8,
        halos=[4, 3, 2, 1],
        pools=[[(16, 1, 16), (8, 2, 15)], [(8, 1, 8), (4, 2, 7)], [(8, 1, 8), (4, 2, 6)], [(8, 1, 8), (4, 2, 5)]],
    ),
}


def resolve_geometry(geometry: str | Mapping[str, Any], **changes: Any) -> Geometry:
    """A geometry from its name or its values, with `changes` on top."""
    if not isinstance(geometry, Mapping):
        check_choice("geometry", geometry, GEOMETRIES)
        geometry = GEOMETRIES[geometry].model_dump()
    try:
        return Geometry.model_validate({**geometry, **changes})
    except ValidationError as error:
        raise explain_invalid("geometry", error) from None


def describe_geometry(geometry: Geometry) -> str | dict[str, Any]:
    """Its name where it has one, or else its values."""
    return next((name for name, known in GEOMETRIES.items() if known == geometry), geometry.model_dump(mode="json"))
