# The default for anomalies: one frozen pass fills a bank of good patches, and no weight is trained.
#   transom train GOOD_IMAGES --out RUN --task anomaly
task: anomaly
steps: 0
probe_images: 400  # whole images, or tiles of large ones
probe_precision: fp32  # the bank must hold the features that `predict` will see
bank_size: 4096
false_alarms: 0.05

# The engine asks every recipe for these.
samples: 1
epoch_range: [1, 1]
batch_size: 1
evaluations: 1
lr: 1
head_lr_scale: 1
layer_decay: 1
warmup_share: 0
