# @package _global_
# The recipe of `nlvideo demo`, for its synthetic videos.
model: c2d_tiny
init: scratch
nl: {at: res3, one: res3}  # by res4, its 48 pixels leave a block too few positions
clip: {frames: 8, stride: 1, fps: 8, crop: 48, short_side: 48, jitter: 1.15}
train: {epochs: 16, batch_size: 16, micro_batch: 16, lr: 0.002, head_lr_scale: 1, dropout: 0, val_epochs: 4}
