# @package _global_
# The paper's baseline and its Kinetics recipe, as the authors' code runs it. The others build on it.
defaults:
  - override /data: kinetics

model: c2d_r50
stem: caffe2_32x2
nl: {at: none, init: normal}
clip: {frames: 32, stride: 2}
train:
  epochs: 104  # 400k steps over 246k videos
  batch_size: 64
  micro_batch: 8
  optimizer: sgd
  lr: 0.01
  weight_decay: 0.0001
  schedule: step
  milestones: [0.375, 0.75]  # every 150k steps
  warmup: 0
  clip_grad: null
  bn: precise
  val_epochs: 4
