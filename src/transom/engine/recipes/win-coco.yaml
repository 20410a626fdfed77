# The Win paper's Mask R-CNN on COCO. It reports box AP 46.6 and mask AP 42.1 for the tiny model.
#   torchrun --nproc-per-node 8 -m transom train COCO --out RUN --recipe win-coco
task: instances
model: win_tiny
epochs: 36
batch_size: 16
grow_batch: false
evaluations: 36
evaluation_share: null

lr: 1.0e-4
head_lr_scale: 1
head_optimizer: adamw
layer_decay: 1
weight_decay: 0.05
schedule: step
min_lr: 0
milestones: [27, 33]
warmup_epochs: 0
warmup_steps: 500
warmup_share: 0
warmup_lr: 1.0e-7
clip: null
ema: null
frozen_stages: 0
probe_images: 0
probe_lr_scale: 1
device_batch: 2

image_size: 800
long_side: 1333
scale_range: [0.6, 1.0]
flip: 0.5
photometric: 0
head_kind: anchors
head_weights: null
head_width: 256
head_convs: 4
group_norm: false
anchor_size: 32
detections: 100
box_loss: l1
proposals: 1000
regions: 512
box_voting: false
refine_sides: false
name_boxes: false
drop_path_rate: 0.2
