# What --from-scratch changes in a task's default recipe.
samples: 50000
epoch_range: [30, 200]
lr: 5.0e-4
head_lr_scale: 1
layer_decay: 1
frozen_stages: 0
frozen_statistics: false
shortcut: false
start_share: 0
evaluation_share: null
