# @package _global_
# Figure 5 of Yang et al. (2012): signs without labels, by the mixture p = q and the weight of ratings.
defaults:
  - override /task: null
  - override /hydra/schema: Figure5Config

_target_: srn_torch.experiments.yang2012.run_figure5
models: [bri]
mixtures: [0.0, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0]
rating_weights: [0.0, 0.01, 0.1, 1.0, 10.0, 100.0]
repeats: 5
