# @package _global_
defaults:
  - /RatingsConfig
  - _self_

_target_: srn_torch.tasks.ratings.run
