# @package _global_
defaults:
  - /DemoConfig
  - _self_

_target_: srn_torch.tasks.demo.run
