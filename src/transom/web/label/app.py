"""The routes. An image is only ever named by its id."""

import errno
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.encoders import jsonable_encoder
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import Field

from transom.data.listing import text_name
from transom.errors import InputError
from transom.web.label.desk import Desk, Order
from transom.web.label.learning.kept import KeptFeatures
from transom.web.label.offering.photos import picture_of
from transom.web.label.saving.labels import ImageLabel, Photo
from transom.web.label.saving.store import Conflict
from transom.web.label.training import FullTraining
from transom.web.site import Strict, create_site, only_for

_MAX_MEGABYTES = 50
_LONGEST_PICTURE = 4096
_MOST_SOUGHT = 5000  # files, beyond those that were dealt with
# An id stands for the same bytes for ever. No other site may show them.
_PICTURE_HEADERS = {"Cache-Control": "private, max-age=3600", "Cross-Origin-Resource-Policy": "same-origin"}


class Change(Strict):
    label: ImageLabel | None = Field(description="None takes the label back.")
    base: str | None = Field(description="The version that this replaces. None where the image had no label.")


class ClassChange(Strict):
    old: str | None = Field(None, description="None adds a class.")
    new: str | None = Field(None, description="None removes an unused class. Another class's name merges the two.")


class Skip(Strict):
    skipped: bool


class Run(Strict):
    minutes: float | None = Field(None, gt=0, description="None is the full length.")


def _refuse(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, Conflict):
        detail = "this image was labelled elsewhere in the meantime"
        return JSONResponse(jsonable_encoder({"detail": detail, **error.stored._asdict()}), 409)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return JSONResponse({"detail": f"{'.'.join(map(str, first['loc']))}: {first['msg']}"}, 422)
    if isinstance(error, OSError):
        return JSONResponse({"detail": f"the disk refused it ({error.strerror}); free some space, and try again"}, 507)
    return JSONResponse({"detail": text_name(str(error))}, 422)


def _image_routes(desk: Desk, kept: KeptFeatures) -> APIRouter:
    routes, store, stock = APIRouter(prefix="/images/{image}"), desk.store, desk.stock

    def find(image: str) -> Photo:
        # After a restart, a page may still hold an image that has not been opened again yet.
        if not stock.photo(image):
            any(each.id == image for each in islice(stock.photos, len(store.journal.last) + _MOST_SOUGHT))
        if not (photo := stock.photo(image)):
            raise HTTPException(503 if stock.photos.reading_videos else 404, "there is no such image")
        return photo

    Found = Annotated[Photo, Depends(find)]

    @routes.get("")
    def describe_image(photo: Found) -> dict[str, Any]:
        """Its size, its label with that label's version, and the model's guess."""
        return desk.describe(photo)

    @routes.get("/picture", response_class=Response)
    def picture(
        photo: Found, longest: Annotated[int, Query(ge=16, le=_LONGEST_PICTURE)] = _LONGEST_PICTURE
    ) -> Response:
        """The upright image, as a JPEG."""
        return Response(picture_of(photo, longest), media_type="image/jpeg", headers=_PICTURE_HEADERS)

    @routes.get("/alike")
    def alike(photo: Found) -> list[dict[str, Any]]:
        """Unlabelled images that look like it."""
        return desk.alike(photo)

    @routes.put("/label")
    def save(photo: Found, change: Change) -> dict[str, Any]:
        """The answer comes once the label is on disk."""
        if change.label is None:
            if photo.id not in stock.photos.known:  # the copy in LABELS must stand for it
                stock.photos.add(photo)
            store.remove(photo.id, change.base, keep_image=stock.photos.known[photo.id].file == photo.file)
            return {"version": None}
        try:
            version = store.save(photo, change.label, change.base)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            kept.make_room()
            version = store.save(photo, change.label, change.base)
        return {"version": version}

    @routes.put("/skip")
    def skip(photo: Found, change: Skip) -> None:
        """A skipped image is not offered again until `POST /offer-again`."""
        if photo.id not in store.entries:
            store.journal.add(photo.id, "skipped" if change.skipped else "open")

    return routes


def _work_routes(desk: Desk, training: FullTraining) -> APIRouter:
    routes, store = APIRouter(), desk.store

    @routes.get("/next")
    def next_image(order: Order = "chosen", avoid: Annotated[list[str] | None, Query()] = None) -> dict[str, Any]:
        """The best image to label now, and the id of the one that will likely follow."""
        if not (photo := desk.next_photo(order, avoid or ())):
            return {"image": None, "waiting": desk.is_waiting(order)}
        following = desk.next_photo(order, [*(avoid or ()), photo.id])
        return {"image": desk.describe(photo), "following": following and following.id}

    @routes.get("/labelled")
    def list_labelled() -> list[str]:
        """The ids of the labelled images, the oldest first."""
        return [photo.id for photo in desk.stock.labelled()]

    @routes.get("/status")
    def status() -> dict[str, Any]:
        """The classes, the counts, the model's score, and the state of any full training."""
        return desk.status() | {"training": training.status()}

    @routes.post("/classes")
    def change_class(change: ClassChange) -> dict[str, Any]:
        """Add, rename, merge or remove. `before` holds the labels that a merge changed, so that it can be undone."""
        if change.old is None:
            return {"name": store.add_class(change.new or "")}
        if change.new is None:
            store.remove_class(change.old)
            return {}
        with store.lock:
            earlier = {image: store.version(image) for image in store.entries}
            before = store.rename_class(change.old, change.new)
            return {
                "name": store.current_name(change.old),
                "before": [{"id": image, "label": label} for image, label in before.items()],
                "versions": {
                    image: [old, new] for image, old in earlier.items() if (new := store.version(image)) != old
                },
            }

    @routes.post("/review")
    def start_review() -> None:
        """Look for likely mistakes. `GET /next?order=review` gives them."""
        desk.coach.ask_for_review()

    @routes.post("/offer-again")
    def offer_again() -> None:
        """Offer the skipped images again, or if there are none the near copies."""
        desk.offer_again()

    @routes.post("/training")
    def start_training(run: Run) -> None:
        """Start `transom train` on the labels as they are now."""
        training.start(run.minutes)

    @routes.delete("/training")
    def stop_training() -> None:
        training.stop()

    return routes


def create_app(desk: Desk, kept: KeptFeatures, training: FullTraining, token: str | None = None) -> FastAPI:
    store, etag = desk.store, f'"{desk.store.record.identity}"'

    @contextmanager
    def running() -> Iterator[None]:
        with desk.coach.worker, closing(training):
            yield

    app = create_site("label", running, _MAX_MEGABYTES, token)
    for kind in (Conflict, InputError, OSError, RequestValidationError):
        app.exception_handler(kind)(_refuse)
    for routes in (_image_routes(desk, kept), _work_routes(desk, training)):
        app.include_router(routes, dependencies=[only_for(etag, "other labels")])

    @app.get("/project")
    def describe_project(response: Response) -> dict[str, str]:
        """What is being labelled."""
        response.headers["ETag"] = etag
        return {"name": text_name(store.folder.name), "task": store.record.task, "kind": store.kind}

    return app
