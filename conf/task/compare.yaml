# @package _global_
defaults:
  - /CompareConfig
  - _self_

_target_: srn_torch.tasks.compare.run
