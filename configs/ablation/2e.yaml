# @package _global_
# Table 2e: blocks against 3D convolutions.
hydra:
  sweeper:
    params:
      experiment: paper/c2d_r101,paper/i3d3x3_r101,paper/i3d_r101,paper/c2d_nl_r101
