"""The routes."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from typing import Annotated, Any

from fastapi import Depends, FastAPI, File, Query, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from transom.api.predicting.model import Model
from transom.tasks.answers.palette import class_colour
from transom.web.serve.batching import Batcher
from transom.web.serve.intake import Intake
from transom.web.serve.jobs import Explain, Predict
from transom.web.serve.schema import (
    ExplainOptions,
    HeatAnswer,
    Limits,
    ModelCard,
    PredictOptions,
    answer_schema,
    answer_type,
)
from transom.web.site import Refusal, create_site, only_for

_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": description}
    for status, description in {
        400: "The Host header is not this machine's, or the form is malformed.",
        401: "The token is missing or wrong.",
        403: "Another site's page sent the request.",
        408: "The upload stalled.",
        412: "The If-Match header is not this model's ETag.",
        413: "The body or the image is past the limit.",
        422: "The image cannot be read, or an option is wrong.",
        503: "The queue is full.",
    }.items()
}

ImageFile = Annotated[UploadFile, File(description="An image file's bytes.")]


async def _reword_invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    first = error.errors()[0]
    if first["loc"][0] == "body":
        detail = "send the image's bytes as the file 'image' of a multipart form, as in: curl -F image=@photo.jpg"
    else:
        detail = f"{first['loc'][-1]}: {first['msg']}"
    return JSONResponse({"detail": detail}, 422)


def create_app(
    model: Model, name: str, limits: Limits, token: str | None = None, origins: Sequence[str] = ()
) -> FastAPI:
    batcher = Batcher()
    intake, keys = Intake(batcher, limits), answer_type(model.task.predictor)
    card = ModelCard(
        name=name,
        architecture=model.task.spec.architecture,
        task=model.task.name,
        classes=model.classes,
        colours=[class_colour(index) for index in range(len(model.classes))],
        threshold=model.threshold,
        explains=model.network is not None,
        limits=limits,
    )
    described = card.model_dump_json() + model.task.spec.model_dump_json()
    etag = f'"{hashlib.sha256(described.encode()).hexdigest()[:16]}"'

    app = create_site("serve", lambda: closing(batcher), limits.max_megabytes, token, origins)
    app.exception_handler(RequestValidationError)(_reword_invalid)
    # `AccessGuard` checks the token, before any body is read. This only puts it in the schema.
    guarded = [Depends(HTTPBearer(auto_error=False))] if token else []
    same_model = [*guarded, only_for(etag, "another model")]

    @app.post("/predict", response_model=answer_schema(keys), responses=_REFUSALS, dependencies=same_model)
    async def predict(request: Request, image: ImageFile, options: Annotated[PredictOptions, Query()]) -> JSONResponse:
        """Run the model on one image."""
        return JSONResponse(await intake.answer(request, image, Predict(model, options)) | {"image": image.filename})

    @app.post("/explain", response_model=HeatAnswer, responses=_REFUSALS, dependencies=same_model)
    async def explain(request: Request, image: ImageFile, options: Annotated[ExplainOptions, Query()]) -> JSONResponse:
        """Find the parts of one image that speak for a class."""
        return JSONResponse(await intake.answer(request, image, Explain(model, options)))

    @app.get("/model", dependencies=guarded)
    async def describe_model(response: Response) -> ModelCard:
        """The model's task and classes, and this server's limits."""
        response.headers["ETag"] = etag
        return card

    return app
