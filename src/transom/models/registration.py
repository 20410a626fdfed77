"""Our names in timm's registry."""

from pathlib import Path
from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from timm.models import resolve_pretrained_cfg as resolve_config
from timm.models._features import FeatureGetterNet
from torch import nn

from transom.backbones.pyramid import Pyramid
from transom.models import folder, hub
from transom.models.architectures import ARCHITECTURES, build_backbone
from transom.models.pretrained import load_adapted, pretrained_backbone, stored_backbone
from transom.models.spec import Preprocessing
from transom.models.swin_weights import public_swin
from transom.models.weights import read_tensors


def _default_config(name: str) -> dict[str, Any]:
    """timm lists a model as pretrained if its config names weights. Ours are made from Swin's, by `_create`."""
    weights = {"hf_hub_id": f"timm/{public_swin(name)}"} if name.endswith("_tiny") else {}
    return folder.timm_config(Preprocessing(), 1000) | weights


default_cfgs = generate_default_cfgs({name: _default_config(name) for name in ARCHITECTURES})


class FeatureMaps(FeatureGetterNet):
    """What `features_only=True` gives: images (B, C, H, W) -> a list of NCHW maps."""

    model: Pyramid

    def set_geometry(self, geometry: Any = None, **values: Any) -> None:
        self.model.set_geometry(geometry, **values)

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        self.model.set_grad_checkpointing(enable)


def _create(name: str, pretrained: bool, cache_dir: str | Path | None = None, **kwargs: Any) -> nn.Module:
    config = resolve_config(name, kwargs.get("pretrained_cfg"), kwargs.get("pretrained_cfg_overlay"))

    # The weights are loaded here because timm's loader turns non-strict by itself.
    def build(**options: Any) -> Pyramid:
        if not pretrained:
            return build_backbone(name, **options)
        if config.source == "local-dir":
            return stored_backbone(Path(str(config.file)), **options)
        if config.source == "hf-hub":
            return stored_backbone(hub.download(str(config.hf_hub_id), cache_dir), **options)
        if config.file or config.state_dict:
            model = build_backbone(name, **options)
            load_adapted(model, config.state_dict or read_tensors(Path(str(config.file))), config.file or "state_dict")
            return model
        return pretrained_backbone(name, cache_dir, **options)

    features: dict[str, Any] = {"feature_cls": FeatureMaps, "out_indices": (0, 1, 2, 3)}
    if "feature_cls" not in kwargs:  # timm's other extractors hand out the stages' own maps, channels last
        features["output_fmt"] = "NCHW"
    # Callers written for Swin pass `img_size`; these models need none.
    return build_model_with_cfg(build, name, False, feature_cfg=features, kwargs_filter=("img_size",), **kwargs)


@register_model
def win_tiny(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    return _create("win_tiny", pretrained, **kwargs)


@register_model
def win_small(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    return _create("win_small", pretrained, **kwargs)


@register_model
def win_base(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    return _create("win_base", pretrained, **kwargs)


@register_model
def lgvit_tiny(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    return _create("lgvit_tiny", pretrained, **kwargs)


@register_model
def swin_tiny(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    return _create("swin_tiny", pretrained, **kwargs)
