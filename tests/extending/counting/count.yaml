task: count
samples: 400
epoch_range: [1, 20]
batch_size: 4
evaluations: 2
lr: 1.0e-3
head_lr_scale: 5
layer_decay: 1
warmup_share: 0.1
image_size: 48
