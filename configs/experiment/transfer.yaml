# @package _global_
# The best accuracy for a few hundred videos, in minutes on a CPU. A video-pretrained network stays
# frozen and runs once for each clip. Only a block across the frames and the classifier learn.
inherit: always  # a checkpoint in `init` keeps its own network
model: hf/microsoft/xclip-base-patch32
readout: moments
nl: {at: last}
clip: {sampling: segments, jitter: 1.15, brighten: true}
train:
  freeze: all
  views: 2
  augment: colour
  epochs: 20
  val_epochs: 20
  batch_size: 32
  micro_batch: 32
  lr: 0.0001
  head_lr_scale: 15
  dropout: 0.6
  bn: precise  # a small data set has too few steps for running averages to settle
test: {clips: 1, crops: 3}
