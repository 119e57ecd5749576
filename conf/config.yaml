# A task's keys and their defaults are in its dataclass, in srn_torch/tasks/configs/.
defaults:
  - task: demo
  - hydra/schema: null  # The dataclass of a paper's experiment, which takes the place of a task's.
  - data: null
  - model: null
  - experiment: null
  - override hydra/help: srn_torch
  - override hydra/job_logging: none
  - _self_

hydra:
  run:
    dir: outputs/${run_name:}
  sweep:
    dir: multirun/${run_name:}
  # Hydra would write .hydra/ before a run can refuse a finished directory, so the run writes it.
  output_subdir: null
  job:
    chdir: false
