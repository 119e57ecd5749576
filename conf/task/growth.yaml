# @package _global_
defaults:
  - /GrowthConfig
  - _self_

_target_: srn_torch.tasks.growth.run
