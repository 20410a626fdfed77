import transom
from transom.cli.output import Json, ModelName, print_prediction, show


def run(*, model: ModelName = "win_tiny", json: Json = False) -> None:
    """Classify a sample photo. The first run downloads Swin-T's weights (114 MB)."""
    show(transom.demo(model), json, print_prediction)
