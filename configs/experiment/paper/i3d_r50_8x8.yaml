# @package _global_
defaults: [/experiment/paper/i3d_r50, _self_]
stem: caffe2_8x8
clip: {frames: 8, stride: 8}
