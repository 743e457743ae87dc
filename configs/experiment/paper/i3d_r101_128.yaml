# @package _global_
defaults: [/experiment/paper/i3d_r101, /recipe/long, _self_]
