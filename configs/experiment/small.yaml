# @package _global_
# Fine-tunes on a few hundred videos in minutes, on a laptop's CPU.
model: c2d_r18
nl: {at: one}
clip: {frames: 8, stride: 8, crop: 128}
train: {epochs: 24, val_epochs: 4}
