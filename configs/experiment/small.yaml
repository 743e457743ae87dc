# @package _global_
# Fine-tunes on a few hundred videos in minutes, on a laptop's CPU. So few videos cannot improve
# ImageNet's early layers or BN statistics; leaving those alone pays for larger frames.
inherit: always  # it only sizes a fine-tune, so a checkpoint in `init` keeps its own network
model: c2d_r18
nl: {at: one}
clip: {frames: 4, stride: 12, crop: 192}
train: {epochs: 20, lr: 0.0002, bn: frozen, freeze: res4, label_smoothing: 0.1, val_epochs: 4}
