"""The sign model for timestamped links, which is trained in time order and updated without training."""
