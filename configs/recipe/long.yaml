# @package _global_
# The paper's 128-frame fine-tuning. `init` is the matching 32-frame run.
init: null
inherit: false
nl: {group_frames: 4}
clip: {frames: 128, stride: 1}
train:
  epochs: 26  # 400k steps over 246k videos
  batch_size: 16
  micro_batch: 2
  lr: 0.0025
  bn: frozen
  val_epochs: 1
