# @package _global_
# Fine-tunes on Something-Something v2. Its videos are short, and the whole of each matters.
defaults:
  - override /data: ssv2

inherit: false  # keep this clip when starting from a Kinetics checkpoint
clip: {frames: 16, sampling: segments}
train: {epochs: 30, batch_size: 64, lr: 0.0003, label_smoothing: 0.1}
test: {clips: 2}
