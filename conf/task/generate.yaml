# @package _global_
defaults:
  - /GenerateConfig
  - _self_

_target_: srn_torch.tasks.generate.run
