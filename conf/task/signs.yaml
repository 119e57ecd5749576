# @package _global_
defaults:
  - /SignsConfig
  - _self_

_target_: srn_torch.tasks.signs.run
