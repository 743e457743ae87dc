# @package _global_
# Table 2f: blocks in 3D networks.
hydra:
  sweeper:
    params:
      experiment: >-
        paper/c2d_r50,paper/i3d_r50,paper/i3d_nl_r50,
        paper/c2d_r101,paper/i3d_r101,paper/i3d_nl_r101
