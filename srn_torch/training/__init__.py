"""The objective, the optimisers and the loop."""
