"""What the command line does: one module for each `task=`, and the run around them."""
