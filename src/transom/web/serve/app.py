"""The routes."""

import base64
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, File, Query, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer

import transom
from transom.api.predicting.model import Model
from transom.tasks.answers.palette import class_colour
from transom.web.serve.access import AccessGuard
from transom.web.serve.batching import Batcher
from transom.web.serve.intake import Intake
from transom.web.serve.jobs import Explain, Predict
from transom.web.serve.schema import (
    AnswerSchema,
    ExplainOptions,
    Explanation,
    Health,
    Limits,
    ModelCard,
    PredictOptions,
    Refusal,
)
from transom.web.serve.uploads import UploadGuard

PAGE = Path(__file__).parent / "page.html"
_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": description}
    for status, description in {
        400: "The Host header is not this machine's, or the form is malformed.",
        401: "The token is missing or wrong.",
        403: "Another site's page sent the request.",
        408: "The upload stalled.",
        413: "The body or the image is past the limit.",
        422: "The image cannot be read, or an option is wrong.",
        503: "The queue is full.",
    }.items()
}

ImageFile = Annotated[UploadFile, File(description="An image file's bytes.")]


def _page_policy(page: str) -> str:
    """The browser is to run the page's one script and one style sheet, and to reach no other host."""

    def digest(tag: str) -> str:
        text = page.partition(f"<{tag}")[2].partition(">")[2].partition(f"</{tag}>")[0]
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    return (
        f"default-src 'none'; script-src {digest('script')}; style-src {digest('style')}; img-src data:; "
        "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    )


async def _reword_invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    first = error.errors()[0]
    if first["loc"][0] == "body":
        detail = "send the image's bytes as the file 'image' of a multipart form, as in: curl -F image=@photo.jpg"
    else:
        detail = f"{first['loc'][-1]}: {first['msg']}"
    return JSONResponse({"detail": detail}, 422)


def create_app(model: Model, name: str, limits: Limits, token: str | None = None) -> FastAPI:
    batcher = Batcher()
    intake = Intake(batcher, limits)
    page = PAGE.read_text("utf-8")
    page_headers = {"Content-Security-Policy": _page_policy(page)}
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

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(batcher):
            yield

    app = FastAPI(
        title="transom",
        version=transom.__version__,
        lifespan=lifespan,
        docs_url=None,  # FastAPI's two pages of documentation load scripts from other sites
        redoc_url=None,
        exception_handlers={RequestValidationError: _reword_invalid},
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(AccessGuard, token=token)
    app.add_middleware(UploadGuard, max_megabytes=limits.max_megabytes)
    # `AccessGuard` checks the token, before any body is read. This only puts it in the schema.
    guarded = [Depends(HTTPBearer(auto_error=False))] if token else []

    @app.post("/predict", response_model=AnswerSchema, responses=_REFUSALS, dependencies=guarded)
    async def predict(request: Request, image: ImageFile, options: Annotated[PredictOptions, Query()]) -> JSONResponse:
        """Run the model on one image."""
        return JSONResponse(await intake.answer(request, image, Predict(model, options)) | {"image": image.filename})

    @app.post("/explain", response_model=Explanation, responses=_REFUSALS, dependencies=guarded)
    async def explain(request: Request, image: ImageFile, options: Annotated[ExplainOptions, Query()]) -> JSONResponse:
        """Find the parts of one image that speak for a class."""
        return JSONResponse(await intake.answer(request, image, Explain(model, options)))

    @app.get("/model", dependencies=guarded)
    async def describe_model() -> ModelCard:
        """The model's task and classes, and this server's limits."""
        return card

    @app.get("/health")
    async def health() -> Health:
        """The server answers only once the model is ready."""
        return Health()

    @app.get("/", include_in_schema=False)
    async def show_page() -> HTMLResponse:
        return HTMLResponse(page, headers=page_headers)

    return app
