# @package _global_
defaults:
  - /PredictConfig
  - _self_

_target_: srn_torch.tasks.predict.run
