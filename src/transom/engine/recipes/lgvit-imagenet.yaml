# The LGViT paper's ImageNet-1K training. It reports top-1 82.1 for the tiny model.
#   torchrun --nproc-per-node 8 -m transom train IMAGENET --out RUN --recipe lgvit-imagenet
task: classify
model: lgvit_tiny
from_scratch: true
epochs: 300
batch_size: 1024
grow_batch: false
evaluations: 300
evaluation_share: null
start_share: 0

lr: 1.0e-3
head_lr_scale: 1
layer_decay: 1
weight_decay: 0.05
schedule: cosine
min_lr: 1.0e-5
milestones: []
warmup_epochs: 20
warmup_steps: 0
warmup_share: 0
warmup_lr: 1.0e-6
clip: 5
ema: null
device_batch: 128

image_size: 224
crop_pct: 0.875
min_crop_area: 0.08
flip: 0.5
rand_augment: rand-m9-mstd0.5-inc1
erasing: 0.25
mixup: 0.8
cutmix: 1.0
smoothing: 0.1
class_balance: 0
shortcut: false
probe_images: 0
drop_path_rate: 0.2
rare_class: null
