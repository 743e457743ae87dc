# @package _global_
# Table 2g: the same on 128 frames. `init` is the folder of the 2f sweep.
defaults: [2f, /recipe/long, _self_]
