# @package _global_
defaults:
  - override /task: compare

_target_: srn_torch.experiments.jamali2011.run
