# @package _global_
# Table 2c: the number of blocks.
hydra:
  sweeper:
    params:
      experiment: paper/c2d_r50,paper/c2d_r101
      nl.at: none,one,five,ten
