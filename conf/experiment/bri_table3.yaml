# @package _global_
# Table 3 of Yang et al. (2012): ratings or likes from signed ties, from homophily, and without links.
defaults:
  - override /task: null
  - override /hydra/schema: Table3Config

_target_: srn_torch.experiments.yang2012_ratings.run_table3
rows:
  svd: {name: svd}
  fip: {name: fip}
  bri_paper: {name: bri, p: 0.2, q: 0.2}
  bri: {name: bri}
# The paper's models have no terms for friends' ratings.
model:
  friend_leniency_weight: 0.0
  friend_rating_weight: 0.0
repeats: 5
