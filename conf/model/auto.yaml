# The task's default model.
name: auto
