"""What requests and answers hold. The OpenAPI schema is made from these."""

from typing import Any, get_args, get_type_hints

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, create_model

from transom.data.media.images import MAX_PIXELS
from transom.tasks.answers.base import Prediction
from transom.tasks.parts import Predictor
from transom.web.site import Strict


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


class _Answer(Strict):
    image: str = Field(description="The upload's file name.")
    width: int
    height: int
    warning: str | None = Field(None, description="For an image that is far in size from the training images.")
    picture: str | None = Field(None, description="A JPEG as a data URL, scaled down if it is large.")


def answer_type(predictor: Predictor[Any]) -> type:
    """The TypedDict of the keys that this predictor's kind of `Prediction` adds to an answer."""
    bases = (base for each in type(predictor).__mro__ for base in vars(each).get("__orig_bases__", ()))
    arguments = (argument for base in bases for argument in get_args(base) if isinstance(argument, type))
    return next(each for each in arguments if issubclass(each, Prediction)).json_type


def answer_schema(keys: type) -> type[BaseModel]:
    """What `POST /predict` gives, for the `keys` of one `answer_type`."""
    fields: dict[str, Any] = {
        key: (kind, ... if key in keys.__required_keys__ else None)  # type: ignore[attr-defined]
        for key, kind in get_type_hints(keys).items()
    }
    about = f"What `transom predict --json` prints. {keys.__doc__ or ''}"
    return create_model("AnswerSchema", __base__=_Answer, __doc__=about, **fields)


class HeatAnswer(Strict):
    label: str | None = Field(description="The class that is explained. None where nothing was found.")
    index: int | None
    score: float | None = Field(description="That class's score, or its share of the pixels, where it was found.")
    caption: str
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
