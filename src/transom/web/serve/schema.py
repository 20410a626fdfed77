"""What requests and answers hold. The OpenAPI schema is made from these."""

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from transom.data.media.images import MAX_PIXELS


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Limits(Strict):
    max_megabytes: PositiveFloat = Field(description="The largest request body.")
    max_megapixels: PositiveFloat = Field(le=MAX_PIXELS / 1e6, description="The largest image.")
    queue: PositiveInt = Field(description="How many images may be in hand at once.")


class PredictOptions(Strict):
    threshold: float | None = Field(None, ge=0, le=1, description="The least score. By default, the model's own.")
    masks: bool = Field(False, description="Add the mask of each of a segmenter's classes.")
    picture: bool = Field(False, description="Add the upright image as the model read it.")


class ExplainOptions(Strict):
    index: int | None = Field(None, ge=0, description="The class to explain. By default, the predicted one.")


class Mask(Strict):
    """COCO's compressed run-length encoding."""

    size: tuple[int, int] = Field(description="Height and width.")
    counts: str


class Class(Strict):
    label: str
    index: int


class ScoredClass(Class):
    score: float


class Region(Class):
    share: float = Field(description="The class's share of the image's pixels.")
    mask: Mask | None = None


class FoundObject(ScoredClass):
    box: tuple[float, float, float, float] = Field(description="x0, y0, x1, y1, in the upright image's pixels.")
    mask: Mask | None = None


class AnswerSchema(Strict):
    """What `transom predict --json` prints. It has one of `top`, `tags`, `classes` and `objects`."""

    image: str = Field(description="The upload's file name.")
    width: int
    height: int
    top: list[ScoredClass] | None = Field(None, description="A classifier's likeliest classes, best first.")
    unsure: bool | None = Field(None, description="Whether a classifier's best score is below the threshold.")
    tags: list[ScoredClass] | None = Field(None, description="The tags that the image shows, best first.")
    classes: list[Region] | None = Field(None, description="The classes that a segmenter found, largest first.")
    objects: list[FoundObject] | None = Field(None, description="The objects that a detector found, best first.")
    warning: str | None = Field(None, description="For an image that is far in size from the training images.")
    picture: str | None = Field(None, description="A JPEG as a data URL, scaled down if it is large.")


class Explanation(Class):
    heat: list[list[float]] = Field(description="Grad-CAM from 0 to 1, as rows of a grid over the upright image.")


class ModelCard(Strict):
    name: str
    architecture: str
    task: str
    classes: list[str]
    colours: list[str] = Field(description="The colour in which transom draws each class.")
    threshold: float | list[float] | None = Field(description="The model's own threshold; for tags, one a class.")
    explains: bool = Field(description="Whether POST /explain works. It does not for an ONNX file.")
    limits: Limits


class Health(Strict):
    status: str = "ok"


class Refusal(Strict):
    detail: str = Field(description="The cause, as a sentence.")
