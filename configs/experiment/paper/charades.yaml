# @package _global_
# `init` is the 128-frame Kinetics run of NL I3D R101.
defaults:
  - /experiment/paper/i3d_nl_r101_128
  - override /data: charades
  - _self_

clip: {crop: 288}
train:
  epochs: 200  # 200k steps over 7,985 videos
  batch_size: 8
  micro_batch: 1
  lr: 0.00125
  val_epochs: 10
test: {short_side: 320}
