# @package _global_
defaults: [/experiment/paper/c2d_r50, _self_]
model: i3d3x3_r101
