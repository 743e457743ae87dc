# @package _global_
# Table 2a: the pairwise function.
hydra:
  sweeper:
    params:
      experiment: paper/c2d_r50
      nl: >-
        {at:none},{at:one,f:gaussian},{at:one,f:embedded_gaussian},
        {at:one,f:dot_product},{at:one,f:concatenation}
