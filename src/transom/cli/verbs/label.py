import transom
from transom.cli.output import Device


def run(
    photos: str,
    /,
    *,
    out: str,
    task: str | None = None,
    classes: str | None = None,
    model: str | None = None,
    ignore_labels: bool = False,
    cache_gigabytes: float = 2,
    host: str = "127.0.0.1",
    port: int = 8000,
    device: Device = "auto",
) -> None:
    """Label photos in the browser, with a model that learns as you go.

    Args:
        photos: A folder of images or videos, or a labelled set to correct. It is never written to.
        out: A folder for the labelled data set. Give it again to go on.
        task: classify, tag, detect or segment. By default it follows from earlier labels or the model, or is classify.
        classes: Names joined by commas. More can be added on the page.
        model: The backbone to learn on, or a trained model whose guesses to start from.
        ignore_labels: Take the photos as unlabelled, even where their files or folders read as labels.
        cache_gigabytes: The most disk space for the backbone's features.
        host: The address to listen on. Any but loopback needs a token, in the environment variable TRANSOM_TOKEN.
        port: The port to listen on. 0 takes any free one.
    """
    transom.label(
        photos,
        out=out,
        task=task,
        classes=classes or (),
        model=model,
        ignore_labels=ignore_labels,
        cache_gigabytes=cache_gigabytes,
        host=host,
        port=port,
        device=device,
    )
