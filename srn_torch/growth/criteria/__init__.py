"""Statistics that compare sampled networks with a real one."""
