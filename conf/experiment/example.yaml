# @package _global_
# An experiment of your own is a copy of this file in <directory>/experiment/<name>.yaml:
#   srn-torch --config-dir <directory> experiment=<name>
defaults:
  - override /task: signs
  - override /model: bri_status

# Any key of the task goes here. Relative paths lead from the directory that the command is run in.
data:
  links: null  # Such as ties.csv. With no files, the built-in synthetic network is used.
model:
  dimensions: 16
split:
  labels: 0.1
