"""`label`."""

from collections.abc import Sequence
from pathlib import Path

from transom.errors import require_extra
from transom.web.listening import bind, token_from


def label(
    photos: str | Path,
    *,
    out: str | Path,
    task: str | None = None,
    classes: str | Sequence[str] = (),
    model: str | Path | None = None,
    ignore_labels: bool = False,
    cache_gigabytes: float = 2,
    host: str = "127.0.0.1",
    port: int = 8000,
    device: str = "auto",
    token: str | None = None,
) -> None:
    """Serve a page on which to label `photos` into the data set `out`, until SIGTERM or Ctrl-C.

    `classes` is a list of names, or names joined by commas. Labels that `photos` has are taken in to be corrected,
    unless `ignore_labels`. Any address but loopback needs `token`, which by default is TRANSOM_TOKEN.
    """
    require_extra("serve", "fastapi", "uvicorn")
    from transom.web.label.opening import Options, open_project
    from transom.web.lifetime import Server

    names = [name for name in classes.split(",") if name.strip()] if isinstance(classes, str) else list(classes)
    options, token = Options(task, names, model, ignore_labels, cache_gigabytes, device), token_from(token)
    with bind(host, port, token) as listener, open_project(Path(photos), Path(out), options, token) as app:
        Server(app).run_until_stopped(listener)
