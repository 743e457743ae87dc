# @package _global_
defaults: [/experiment/paper/c2d_r50, _self_]
model: i3d_r101
nl: {at: five}
