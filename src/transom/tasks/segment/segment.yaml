# The default for segmentation: fine-tuning on crops, which are enlarged where the classes are fine.
#   transom train DATA --out RUN
task: segment
samples: 1800
epoch_range: [3, 200]
batch_size: 4
evaluations: 8
evaluation_share: 0.1

lr: 2.0e-4
head_lr_scale: 4
probe_lr_scale: 25
layer_decay: 0.9
warmup_share: 0.05
frozen_stages: 2

image_size: 224
short_side: null
long_side: null
tile: null
scale_range: [0.7, 1.2]
flip: 0.5
photometric: 0.5
max_class_share: 0.75
rare_crops: 0.6
head_kind: points
head_width: 128
auxiliary_weight: 0.4
dice_weight: 1
loss_spacing: 3
class_balance: 0.25
drop_path_rate: 0.05
