# The default for instance masks: fine-tuning an anchor-free detector, whose head is pretrained too, on a few hundred images.
#   transom train DATA --out RUN
task: instances
samples: 500
epoch_range: [3, 60]
batch_size: 2
evaluations: 8
evaluation_share: 0.04

lr: 1.0e-4
head_lr_scale: 5
probe_lr_scale: 35
head_optimizer: muon
layer_decay: 0.9
warmup_share: 0.08
frozen_stages: 2

image_size: null
long_side: null
scale_range: [0.75, 1.25]
flip: 0.5
photometric: 0.5
head_kind: anchor_free
head_weights: coco
head_width: 96
head_convs: 2
group_norm: true
box_loss: giou
proposals: 300
regions: 48
box_voting: true
refine_sides: true
name_boxes: true
drop_path_rate: 0.05
