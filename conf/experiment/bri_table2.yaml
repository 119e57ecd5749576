# @package _global_
# Table 2 of Yang et al. (2012): the balance and status heads, alone and with BRI.
defaults:
  - override /task: null
  - override /hydra/schema: LabelsConfig

_target_: srn_torch.experiments.yang2012.run_table2
models: [balance, status, bri, bri_balance, bri_status]
labels: [0, 0.01, 0.05, 0.2, 0.5, 0.9]
repeats: 5
