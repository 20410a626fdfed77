# The default for tags: fine-tuning.
#   transom train DATA --out RUN
task: tag
samples: 2400
epoch_range: [3, 30]
batch_size: 8
evaluations: 30
evaluation_share: 0.1
start_share: 0.5

probe_images: 2048  # most tags are rare
lr: 1.5e-4
head_lr_scale: 3
layer_decay: 0.85
warmup_share: 0.1

image_size: 224
crop_pct: null  # the whole image: a tagged thing may lie at its edge
min_crop_area: 0.7  # a small crop would cut off what some of the tags name
flip: 0.5
rand_augment: null
erasing: 0
mixup: 0
cutmix: 0
smoothing: 0
class_balance: 0
shortcut: true
drop_path_rate: 0
