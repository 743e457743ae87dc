# @package _global_
# Table 2d: space, time or both.
hydra:
  sweeper:
    params:
      experiment: paper/c2d_r50,paper/c2d_r101
      nl: "{at:none},{at:five,extent:space},{at:five,extent:time},{at:five,extent:spacetime}"
