"""The model folder: timm's `config.json` and `model.safetensors`, with our own keys beside timm's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors.torch import save
from torch import Tensor

from transom.errors import FileError, explain_invalid
from transom.files import read_json, write_atomically, write_json
from transom.models.architectures import ARCHITECTURES, is_architecture
from transom.models.spec import ModelSpec, Preprocessing, is_local_path, pretrained_spec
from transom.models.timm_models import timm_settings
from transom.models.upgrade import FORMAT_VERSION, upgraded_spec
from transom.models.weights import STEM, read_tensors

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_TIMM_KEYS = ("interpolation", "crop_pct", "crop_mode", "mean", "std")


def timm_config(preprocessing: Preprocessing, num_classes: int, in_chans: int = 3) -> dict[str, Any]:
    """timm's `pretrained_cfg`."""
    size = preprocessing.size or 224
    return preprocessing.model_dump(include=set(_TIMM_KEYS)) | {
        "input_size": (in_chans, size, size),
        "num_classes": num_classes,
        "pool_size": (-(-size // 32),) * 2,
        "first_conv": STEM.removesuffix(".weight"),
        "classifier": "head.fc",
    }


def config_of(spec: ModelSpec) -> dict[str, Any]:
    pretrained_cfg = timm_config(spec.preprocessing, len(spec.classes), spec.options.get("in_chans", 3))
    if spec.architecture not in ARCHITECTURES:
        own = timm_settings(spec.architecture)
        pretrained_cfg |= {"first_conv": own.first_conv, "classifier": own.classifier, "pool_size": own.pool_size}
    return {
        "format_version": FORMAT_VERSION,
        "architecture": spec.architecture,
        "model_args": spec.options,
        "num_classes": len(spec.classes),
        "label_names": spec.classes,
        "pretrained_cfg": pretrained_cfg,
        **spec.model_dump(mode="json", exclude={"architecture", "options", "classes"}),
        "data_flags": {flag: value for flag, value in spec.data_flags.items() if not is_local_path(flag, value)},
    }


def spec_of(config: Any, source: object) -> ModelSpec:
    """Read our config, or one that timm itself saved for one of our backbones."""
    try:
        if (version := config.get("format_version", 1)) not in range(1, FORMAT_VERSION + 1):
            raise FileError(source, f"format version {version}; this transom reads up to {FORMAT_VERSION}: upgrade it")
        config = upgraded_spec(config, version)
        if not is_architecture(config["architecture"]):
            raise FileError(
                source, f"holds a {config['architecture']}, which is neither one of transom's models nor one of timm's"
            )
        stored = config.get("pretrained_cfg", {})
        by_timm = {key: stored[key] for key in _TIMM_KEYS if key in stored}
        by_timm["size"] = stored.get("input_size", [224])[-1]
        ours = {
            key: config[key]
            for key in ("task", "class_ids", "head", "calibration", "data_flags", "seen")
            if key in config
        }
        classes = config.get("label_names") or [str(index) for index in range(config["num_classes"])]
        if "label_names" not in config and config["architecture"] not in ARCHITECTURES:  # as timm publishes them
            known = pretrained_spec(config["architecture"], {}, config["num_classes"])
            classes, ours["class_ids"] = known.classes, known.class_ids
        return ModelSpec(
            architecture=config["architecture"],
            options={key: value for key, value in config.get("model_args", {}).items() if key != "num_classes"},
            classes=classes,
            preprocessing=config.get("preprocessing", by_timm),
            **ours,
        )
    except FileError:
        raise
    except ValidationError as error:
        raise FileError(source, str(explain_invalid("key", error))) from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FileError(source, f"not a model's config ({type(error).__name__}: {error})") from None


def write_folder(folder: Path, spec: ModelSpec, tensors: Mapping[str, Tensor]) -> None:
    """The config goes last, so a folder that has one is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / WEIGHTS, save({name: x.detach().cpu().contiguous() for name, x in tensors.items()}))
    write_json(folder / CONFIG, config_of(spec))


def read_spec(folder: Path) -> ModelSpec:
    if not (folder / CONFIG).is_file():
        raise FileError(folder, f"holds no model: there is no {CONFIG}")
    return spec_of(read_json(folder / CONFIG), folder / CONFIG)


def read_weights(folder: Path) -> dict[str, Tensor]:
    return read_tensors(folder / WEIGHTS)
