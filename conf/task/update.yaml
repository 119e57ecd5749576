# @package _global_
defaults:
  - /UpdateConfig
  - _self_

_target_: srn_torch.tasks.update.run
