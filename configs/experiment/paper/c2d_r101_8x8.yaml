# @package _global_
defaults: [/experiment/paper/c2d_r101, _self_]
stem: caffe2_8x8
clip: {frames: 8, stride: 8}
