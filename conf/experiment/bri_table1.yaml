# @package _global_
# Table 1 of Yang et al. (2012): BRI with more and more labels, beside the baselines.
defaults:
  - override /task: null
  - override /hydra/schema: Table1Config

_target_: srn_torch.experiments.yang2012.run_table1
models: [bri, bri_evidence]
labels: [0, 100, 0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9]
baselines: {random: 0, fip: 0, correlation: 0, triads: 0.9}
repeats: 5
