"""BatchNorm over all ranks. PyTorch's own runs only on GPUs, and refuses a single value a channel."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.nn.functional import all_reduce


class SharedBatchNorm(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        if self.training and dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
            return self._across_ranks(x)
        if self.training and x.numel() == x.shape[1]:  # one image, pooled to 1x1, has no spread
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        if self.training and x.device.type == "mps":  # its backward pass has failed on channels-last maps
            x = x.contiguous()
        return super().forward(x)

    def _across_ranks(self, x: Tensor) -> Tensor:
        values = x.float()
        totals = all_reduce(F.pad(values.sum((0, 2, 3)), (0, 1), value=x.numel() / x.shape[1]))
        count = totals[-1].detach()
        mean = totals[:-1] / count
        centred = values - mean[:, None, None]
        variance = all_reduce(centred.square().sum((0, 2, 3))) / count
        with torch.no_grad():
            self.get_buffer("running_mean").lerp_(mean, self.momentum or 0.0)
            self.get_buffer("running_var").lerp_(variance * count / (count - 1), self.momentum or 0.0)
            self.get_buffer("num_batches_tracked").add_(1)
        gain = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias[:, None, None], centred, gain[:, None, None]).to(x.dtype)
