"""A toy backbone: one convolution for each stage. It is the least that a backbone must give."""

import torch.nn.functional as F
from torch import nn

from transom.backbones.protocol import Backbone


class PlainConvNet(Backbone):
    def __init__(
        self,
        *,
        width: int = 16,
        num_classes: int = 1000,
        in_chans: int = 3,
        global_pool: str = "avg",
        drop_path_rate: float = 0,
    ):
        super().__init__()
        self.widths, self.in_chans, self.options, self.shortcut = [width] * 4, in_chans, {"width": width}, None
        later = (nn.Conv2d(width, width, 3, 2, 1) for _ in range(3))
        self.stages = nn.ModuleList([nn.Conv2d(in_chans, width, 5, 4, 2), *later])
        self.reset_classifier(num_classes)

    def forward_stages(self, images, count=4):
        x, maps = images, []
        for stage in self.stages[:count]:
            x = F.gelu(stage(x))
            maps.append(x.permute(0, 2, 3, 1))
        return maps

    def pooled(self, images):
        return [self.forward_stages(images)[-1].mean((1, 2))]

    def forward(self, images):
        return self.head(self.pooled(images)[0])

    def class_heat(self, images, label):
        return self.head(self.forward_stages(images)[-1])[0, ..., label].detach().relu()

    def get_classifier(self):
        return self.head

    def reset_classifier(self, num_classes):
        self.head = nn.Linear(self.widths[-1], num_classes)

    def drop_classifier(self):
        self.head = nn.Identity()

    def early_layers(self, stages):
        return list(self.stages[:stages])

    def parameter_depths(self):
        return {each: 3 - number for number, stage in enumerate(self.stages) for each in stage.parameters()}

    def undecayed_parameters(self):
        return set()

    def set_grad_checkpointing(self, enable=True):
        pass
