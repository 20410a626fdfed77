"""Win Transformer and LGViT: pretrained vision backbones, and the verbs that train, measure and export them."""

import importlib
from typing import TYPE_CHECKING, Any

from transom.errors import InputError
from transom.version import __version__ as __version__

if TYPE_CHECKING:
    from transom.api.backbones import create_model, save_model
    from transom.api.bench import bench
    from transom.api.check import check
    from transom.api.confirm import confirm
    from transom.api.explain import explain
    from transom.api.export import export
    from transom.api.graft import graft
    from transom.api.info import info
    from transom.api.predicting.embed import embed
    from transom.api.predicting.model import Model, load
    from transom.api.predicting.predict import demo, predict
    from transom.api.predicting.result import Result
    from transom.api.scoring.compare import compare
    from transom.api.scoring.evaluate import evaluate
    from transom.api.shrink import shrink
    from transom.api.train import train
    from transom.fast import reference_path
    from transom.web.label.run import label
    from transom.web.serve.run import serve

__all__ = [
    "InputError",
    "Model",
    "Result",
    "bench",
    "check",
    "compare",
    "confirm",
    "create_model",
    "demo",
    "embed",
    "evaluate",
    "explain",
    "export",
    "graft",
    "info",
    "label",
    "load",
    "predict",
    "reference_path",
    "save_model",
    "serve",
    "shrink",
    "train",
]

# Names are imported on first use, so that `transom --help` does not wait for torch.
_HOMES = {
    "Model": "api.predicting.model",
    "Result": "api.predicting.result",
    "compare": "api.scoring.compare",
    "create_model": "api.backbones",
    "demo": "api.predicting.predict",
    "embed": "api.predicting.embed",
    "evaluate": "api.scoring.evaluate",
    "label": "web.label.run",
    "load": "api.predicting.model",
    "predict": "api.predicting.predict",
    "reference_path": "fast",
    "save_model": "api.backbones",
    "serve": "web.serve.run",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'transom' has no attribute {name!r}")
        return getattr(importlib.import_module(f"transom.{_HOMES.get(name, f'api.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__
