# @package _global_
# Table 2b: the stage of one block.
hydra:
  sweeper:
    params:
      experiment: paper/c2d_r50
      nl.at: none,res2,res3,res4,res5
