"""The `srn-torch` command: Hydra, and the run around a task."""
