"""`serve`."""

from collections.abc import Sequence
from pathlib import Path

import torch
from pydantic import ValidationError

from transom.api.predicting.model import Model, load
from transom.errors import explain_invalid, require_extra
from transom.fast import compile_kernels
from transom.web.listening import bind, token_from


@torch.no_grad()
def _warm_up(model: Model) -> None:
    """Do what only a first run does, so that no client waits for it."""
    if model.network is not None and model.device.type == "cpu":
        compile_kernels()
    model.run(torch.zeros(1, 3, *model.task.spec.preprocessing.fixed_shape or (224, 224)))


def serve(
    model: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    precision: str = "auto",
    device: str = "auto",
    max_megabytes: float = 50,
    max_megapixels: float = 64,
    queue: int = 64,
    allow_origin: str | Sequence[str] = (),
    token: str | None = None,
) -> None:
    """Serve `model` over HTTP until SIGTERM or Ctrl-C, then finish the requests in hand and return.

    Any address but loopback needs `token`, which by default is the environment's TRANSOM_TOKEN.
    Web pages from each origin in `allow_origin` may call the server.
    """
    require_extra("serve", "fastapi", "uvicorn", "python_multipart")
    from transom.web.access import checked_origins
    from transom.web.lifetime import Server
    from transom.web.serve.app import create_app
    from transom.web.serve.schema import Limits

    try:
        limits = Limits(max_megabytes=max_megabytes, max_megapixels=max_megapixels, queue=queue)
    except ValidationError as error:
        raise explain_invalid("the limit", error) from None
    token, origins = token_from(token), checked_origins(allow_origin)
    with bind(host, port, token) as listener:
        loaded = load(model, device=device, precision=precision)
        _warm_up(loaded)
        app = create_app(loaded, Path(model).absolute().name, limits, token, origins)
        Server(app).run_until_stopped(listener)
