import transom
from transom.cli.output import Device, ModelName, Precision


def run(
    model: ModelName,
    /,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    precision: Precision = "auto",
    device: Device = "auto",
    max_megabytes: float = 50,
    max_megapixels: float = 64,
    queue: int = 64,
    allow_origin: list[str] | None = None,
) -> None:
    """Serve a model over HTTP, with a page for trying it in a browser.

    Args:
        host: The address to listen on. Any but loopback needs a token, in the environment variable TRANSOM_TOKEN.
        port: The port to listen on. 0 takes any free one.
        max_megabytes: The largest upload.
        max_megapixels: The largest image.
        queue: How many images may be in hand at once. Further requests get 503.
        allow_origin: A web app that may call the server, such as http://localhost:3000. May be repeated.
    """
    transom.serve(
        model,
        host=host,
        port=port,
        precision=precision,
        device=device,
        max_megabytes=max_megabytes,
        max_megapixels=max_megapixels,
        queue=queue,
        allow_origin=allow_origin or (),
    )
