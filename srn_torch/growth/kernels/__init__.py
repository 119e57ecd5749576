"""Compiled data structures that the replay, the sampler and the forecasts share."""
