"""timm's own models by name, such as resnet50.a1_in1k."""

from contextlib import suppress
from typing import Any

import timm
from timm.models import PretrainedCfg, get_pretrained_cfg

from transom.backbones.timm_adapter import TimmBackbone
from transom.errors import InputError, unknown

# Each option's type and default. The last three free a ViT or a Swin from the size that it was trained at.
OPTIONS: dict[str, tuple[Any, Any]] = {
    "num_classes": (int, 1000),
    "in_chans": (int, 3),
    "global_pool": (str, "avg"),
    "drop_rate": (float, 0.0),
    "drop_path_rate": (float, 0.0),
    "dynamic_img_size": (bool, None),
    "dynamic_img_pad": (bool, None),
    "strict_img_size": (bool, None),
}
_ANY_SIZE = ({"dynamic_img_size": True, "dynamic_img_pad": True}, {"strict_img_size": False})


def is_timm(name: str) -> bool:
    return timm.is_model(name)


def timm_settings(name: str) -> PretrainedCfg:
    """What its weights were trained with."""
    try:
        return get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError:
        raise unknown("weights", name, timm.list_pretrained(name.partition(".")[0] + ".*")) from None


def timm_backbone(name: str, pretrained: bool = False, **options: Any) -> TimmBackbone:
    """It keeps its own pooling. A rate of stochastic depth applies where the model has any."""
    settings = timm_settings(name)
    if pretrained and not settings.hf_hub_id:
        raise InputError(f"timm has no pretrained weights for {name} on the hub; add --from-scratch, or choose another")
    given = {key: value for key, value in options.items() if key in ("num_classes", "in_chans", "drop_rate")}
    rates = [{"drop_path_rate": rate}, {}] if (rate := options.get("drop_path_rate")) else [{}]
    sizings = [*_ANY_SIZE, {}] if settings.fixed_input_size else [{}]
    for sizing in sizings:
        for rate in rates:
            with suppress(TypeError):  # timm's way to say that a model has no such option
                model = _create(name, pretrained, given | sizing | rate)
                return TimmBackbone(model, dict(sizing), bool(sizing) or not settings.fixed_input_size)
    raise InputError(f"timm cannot build {name} with {given}")


def _create(name: str, pretrained: bool, options: dict[str, Any]) -> Any:
    try:
        return timm.create_model(name, pretrained, **options)
    except OSError as error:
        cause, place = str(error).partition("\n")[0], f"https://huggingface.co/{timm_settings(name).hf_hub_id}"
        mend = f"Fetch config.json and model.safetensors from {place} into a folder, and give that folder as the model"
        raise InputError(f"the weights of {name} could not be downloaded ({cause}). {mend}") from None
