"""The model's definition: parameters, effects and the likelihood."""
