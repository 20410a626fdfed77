"""What both servers have: the guards, the page with its modules, and `/health`."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from pydantic import BaseModel, ConfigDict, Field

import transom
from transom.web.access import AccessGuard
from transom.web.uploads import UploadGuard

PAGES = Path(__file__).parent / "pages"
# Named here, since Windows may call a script plain text, which a browser does not run.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Health(Strict):
    status: str = "ok"


class Refusal(Strict):
    detail: str = Field(description="The cause, as a sentence.")


def only_for(etag: str, what: str) -> Any:
    """A route's dependency. A page that was opened on an earlier server at this address is told so, and not served."""

    async def check(request: Request) -> None:
        if request.headers.get("if-match", etag) != etag:
            raise HTTPException(412, f"the server now has {what}")

    return Depends(check)


def create_site(
    page: str,
    running: Callable[[], AbstractContextManager[Any]],
    max_megabytes: float,
    token: str | None,
    origins: Sequence[str] = (),
) -> FastAPI:
    """An app that shows the page in the folder `page`. It is inside `running()` for as long as it serves."""
    files = {
        path.relative_to(PAGES).as_posix(): (path.read_bytes(), _TYPES[path.suffix])
        for folder in ("shared", page)
        for path in (PAGES / folder).iterdir()
        if path.suffix in _TYPES
    }

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with running():
            yield

    app = FastAPI(
        title="transom",
        version=transom.__version__,
        lifespan=lifespan,
        docs_url=None,  # FastAPI's two pages of documentation load scripts from other sites
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(AccessGuard, token=token, origins=origins)
    if origins:  # outside the guard, so that a browser's first question needs no token, and a refusal can be read
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "If-Match"],
            expose_headers=["ETag", "Retry-After"],
        )
    app.add_middleware(UploadGuard, max_megabytes=max_megabytes)

    @app.get("/health")
    async def health() -> Health:
        """The server answers only once it is ready."""
        return Health()

    @app.get("/pages/{name:path}", include_in_schema=False)
    async def page_file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404, "the page has no such file")
        content, media_type = files[name]
        return Response(content, media_type=media_type, headers=_PAGE_HEADERS)

    @app.get("/", include_in_schema=False)
    async def show_page() -> Response:
        return await page_file(f"{page}/page.html")

    return app
