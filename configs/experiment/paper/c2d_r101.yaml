# @package _global_
defaults: [/experiment/paper/c2d_r50, _self_]
model: c2d_r101
