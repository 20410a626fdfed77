# The default for segmentation: fine-tuning on crops, which are enlarged where the classes are fine.
#   transom train DATA --out RUN
task: segment
epochs: null
steps: null
samples: 4000
epoch_range: [3, 200]
batch_size: 4
grow_batch: true
evaluations: 8
evaluation_share: 0.17

lr: 2.0e-4
head_lr_scale: 16
head_optimizer: muon
layer_decay: 0.9
weight_decay: 0.05
schedule: cosine
min_lr: 0
milestones: []
warmup_epochs: 0
warmup_steps: 0
warmup_share: 0.05
warmup_lr: 0
clip: 5
ema: null
frozen_stages: 2

image_size: 224
short_side: null
long_side: null
tile: 640
scale_range: [0.7, 1.2]
flip: 0.5
photometric: 0.5
max_class_share: 0.75
rare_crops: 0.6
head_width: 64
auxiliary_weight: 0.4
dice_weight: 1
loss_spacing: 3
class_balance: 0.25
class_weights: null
drop_path_rate: 0.05
