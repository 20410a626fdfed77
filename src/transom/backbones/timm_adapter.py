"""Any of timm's models as a `Backbone`."""

from typing import Any

import torch.nn.functional as F
from timm.models import group_parameters
from torch import Tensor, nn

from transom.backbones.protocol import STRIDES, Backbone
from transom.errors import InputError
from transom.ops.attention import attention_backends
from transom.ops.grad_cam import pooled_heat
from transom.ops.tracing import any_size
from transom.ops.windows import pad_to_multiple

_INNER = "model."
_TOKEN_STRIDE = 16  # of a ViT's tokens: the image is scaled to make it so


def _rename(tensors: dict[str, Any], old: str, new: str) -> None:
    tensors.update({new + name[len(old) :]: tensors.pop(name) for name in list(tensors) if name.startswith(old)})


def _store_under_timms_names(_: nn.Module, tensors: dict[str, Any], prefix: str, *__: Any) -> None:
    _rename(tensors, prefix + _INNER, prefix)


def _load_from_timms_names(_: nn.Module, tensors: dict[str, Any], prefix: str, *__: Any) -> None:
    _rename(tensors, prefix, prefix + _INNER)


def _stage_indices(reductions: list[int]) -> list[int]:
    """A pyramid's last map at each stride, or a ViT's blocks at each quarter depth. Empty for any other."""
    if len(reductions) >= 4 and len(set(reductions)) == 1:
        return [len(reductions) * quarter // 4 - 1 for quarter in (1, 2, 3, 4)]
    last = {reduction: index for index, reduction in enumerate(reductions)}
    return [last[stride] for stride in STRIDES] if last.keys() >= set(STRIDES) else []


class TimmBackbone(Backbone):
    """Its state dict has timm's own names, so that timm opens a stored classifier."""

    def __init__(self, model: Any, options: dict[str, Any], takes_any_size: bool) -> None:
        super().__init__()
        self.model, self.options, self.in_chans = model, options, options.get("in_chans", 3)
        self.takes_any_size, self.shortcut = takes_any_size, None
        features = list(getattr(model, "feature_info", ()))
        has_maps = takes_any_size and hasattr(model, "forward_intermediates")
        self._indices = _stage_indices([each["reduction"] for each in features]) if has_maps else []
        self._stages = [features[index] for index in self._indices]
        self.widths = [each["num_chs"] for each in self._stages]
        is_vit = len({each["reduction"] for each in self._stages}) == 1
        self._patch = self._stages[0]["reduction"] if is_vit else None
        self.register_state_dict_post_hook(_store_under_timms_names)
        self.register_load_state_dict_pre_hook(_load_from_timms_names)

    def _check_has_maps(self) -> None:
        if not self._indices:
            name = self.model.pretrained_cfg["architecture"]
            raise InputError(f"{name} gives no maps at strides 4 to 32 for images of any size; choose another --model")

    def forward(self, images: Tensor) -> Tensor:
        with any_size(), attention_backends(images):
            return self.model(images)

    def forward_stages(self, images: Tensor, count: int = 4) -> list[Tensor]:
        self._check_has_maps()
        with any_size(), attention_backends(images):
            # Models round odd sizes differently, and padding leaves them none to round.
            x = pad_to_multiple(images.permute(0, 2, 3, 1), STRIDES[-1]).permute(0, 3, 1, 2)
            height, width = x.shape[2:]
            if self._patch not in (None, _TOKEN_STRIDE):
                x = F.interpolate(x, [side // _TOKEN_STRIDE * self._patch for side in (height, width)], mode="bilinear")
            found = self.model.forward_intermediates(
                x, indices=self._indices[:count], stop_early=True, intermediates_only=True
            )
            maps = []
            for x, stride in zip(found, STRIDES, strict=False):
                if self._patch and stride != _TOKEN_STRIDE:
                    x = F.interpolate(x, (height // stride, width // stride), mode="bilinear")
                rows, columns = ((side + stride - 1) // stride for side in images.shape[2:])
                maps.append(F.pad(x, (0, columns - x.shape[3], 0, rows - x.shape[2])).permute(0, 2, 3, 1))
        return maps

    def pooled(self, images: Tensor) -> list[Tensor]:
        return [self.model.forward_head(self.model.forward_features(images), pre_logits=True)]

    def class_heat(self, images: Tensor, label: int) -> Tensor:
        features = self.model.forward_features(images).detach()
        if features.ndim == 3:  # a class token has no place, so the classifier is asked about each patch instead
            if not hasattr(getattr(self.model, "patch_embed", None), "dynamic_feat_size"):
                name = self.model.pretrained_cfg["architecture"]
                raise InputError(f"{name} does not say where its tokens lie, so it has no heat map")
            rows, columns = self.model.patch_embed.dynamic_feat_size(images.shape[2:])
            logits = self.get_classifier()(features[0, -rows * columns :])[:, label].detach()
            return (logits - logits.mean()).relu().view(rows, columns)
        channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        last = (features if channels_last else features.permute(0, 2, 3, 1)).requires_grad_()
        return pooled_heat(self.model.forward_head(last if channels_last else last.permute(0, 3, 1, 2))[0, label], last)

    def get_classifier(self) -> nn.Module:
        return self.model.get_classifier()

    def reset_classifier(self, num_classes: int) -> None:
        self.model.reset_classifier(num_classes)

    def drop_classifier(self) -> None:
        self._check_has_maps()
        self.model.prune_intermediate_layers(self._indices, prune_norm=True, prune_head=True)
        self.resumes_after = (4,)

    def _places(self) -> dict[nn.Parameter, int]:
        """Each parameter's block, counted from the stem."""
        places = group_parameters(self.model, self.model.group_matcher(), reverse=True)
        return {parameter: places[name] for name, parameter in self.model.named_parameters()}

    def early_layers(self, stages: int) -> list[nn.Module]:
        if not stages:
            return []
        self._check_has_maps()
        places = self._places()
        last = self.model.get_submodule(self._stages[stages - 1]["module"])
        end = max(places[parameter] for parameter in last.parameters())
        early = [parameter for parameter, place in places.items() if place <= end]
        inside = set(early)
        whole = [each for each in self.model.modules() if (own := set(each.parameters())) and own <= inside]
        return [nn.ParameterList(early), *whole]

    def parameter_depths(self) -> dict[nn.Parameter, int]:
        places = self._places()
        for parameter in self.get_classifier().parameters():
            del places[parameter]
        top = max(places.values())
        return {parameter: top - place for parameter, place in places.items()}

    def undecayed_parameters(self) -> set[nn.Parameter]:
        names = self.model.no_weight_decay() if hasattr(self.model, "no_weight_decay") else ()
        return {parameter for name, parameter in self.model.named_parameters() if name in names}

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        if enable:
            self.model.set_grad_checkpointing()
