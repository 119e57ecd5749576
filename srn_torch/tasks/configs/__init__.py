"""The keys of each task, with their defaults. No module here imports torch, so `--help` is quick."""
