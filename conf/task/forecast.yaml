# @package _global_
defaults:
  - /ForecastConfig
  - _self_

_target_: srn_torch.tasks.forecast.run
