# @package _global_
# Fine-tunes on UCF101. Start from Kinetics weights if you can: init=slowfast-i3d-nl.
defaults:
  - override /data: ucf101

train: {epochs: 40, batch_size: 32, label_smoothing: 0.1, val_epochs: 4}
