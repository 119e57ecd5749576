"""The file format of `model.pt`."""
