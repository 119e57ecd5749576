# @package _global_
# Figure 4 of Yang et al. (2012): signs without labels, by the number of dimensions.
defaults:
  - override /task: null
  - override /hydra/schema: Figure4Config

_target_: srn_torch.experiments.yang2012.run_figure4
models: [random, correlation, fip, bri]
dimensions: [5, 10, 50]
repeats: 5
