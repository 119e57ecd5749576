# @package _global_
defaults:
  - /RankingConfig
  - _self_

_target_: srn_torch.tasks.ranking.run
