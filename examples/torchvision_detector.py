"""Win under torchvision's own Faster R-CNN."""

from collections import OrderedDict

import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

import transom


class Backbone(torch.nn.Module):
    out_channels = 128

    def __init__(self):
        super().__init__()
        self.body = transom.create_model("win_tiny", pretrained=True, features_only=True)
        widths = self.body.feature_info.channels()
        self.norms = torch.nn.ModuleList(torch.nn.GroupNorm(1, width) for width in widths)  # the maps are raw
        self.fpn = FeaturePyramidNetwork(widths, self.out_channels, LastLevelMaxPool())

    def forward(self, images):
        return self.fpn(OrderedDict((str(i), self.norms[i](x)) for i, x in enumerate(self.body(images))))


anchors = AnchorGenerator([(32,), (64,), (128,), (256,), (512,)], [(0.5, 1.0, 2.0)] * 5)
model = FasterRCNN(Backbone(), num_classes=2, rpn_anchor_generator=anchors, min_size=128)
target = {"boxes": torch.tensor([[10.0, 20, 90, 100]]), "labels": torch.tensor([1])}
losses = model([torch.rand(3, 128, 160)], [target])
sum(losses.values()).backward()
print(sorted(losses))
