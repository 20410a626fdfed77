# The Win paper's UPerNet on ADE20K. It reports mIoU 45.7 for the tiny model.
#   torchrun --nproc-per-node 8 -m transom train ADE20K --out RUN --recipe win-ade20k
task: segment
model: win_tiny
steps: 160000
batch_size: 16
grow_batch: false
evaluations: 10
evaluation_share: null

lr: 6.0e-5
head_lr_scale: 1
head_optimizer: adamw
layer_decay: 1
weight_decay: 0.01
schedule: linear
min_lr: 0
milestones: []
warmup_epochs: 0
warmup_steps: 1500
warmup_share: 0
warmup_lr: 0
clip: null
ema: null
frozen_stages: 0
probe_images: 0
probe_lr_scale: 1

image_size: 512
short_side: 512
long_side: 2048
tile: 2048
scale_range: [0.5, 2.0]
flip: 0.5
photometric: 1
max_class_share: 0.75
rare_crops: 0
head_kind: upernet
head_width: 512
auxiliary_weight: 0.4
dice_weight: 0
loss_spacing: 1
class_balance: 0
drop_path_rate: 0.2
