# @package _global_
defaults: [/experiment/paper/i3d_r50, /recipe/long, _self_]
