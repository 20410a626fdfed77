# The default for classification: fine-tuning.
#   transom train DATA --out RUN
task: classify
samples: 1000
epoch_range: [2, 15]
batch_size: 8
evaluations: 30
evaluation_share: 0.1
start_share: 0.5

probe_images: 1024
lr: 1.5e-4
head_lr_scale: 3
layer_decay: 0.85
warmup_share: 0.1

image_size: 224
crop_pct: null  # the whole image: what decides the class may lie at its edge
min_crop_area: 0.7  # a small crop may cut off what tells the classes apart
flip: 0.5
rand_augment: null
erasing: 0
mixup: 0
cutmix: 0
smoothing: 0.1
class_balance: 1
rare_class: auto
shortcut: true
drop_path_rate: 0
