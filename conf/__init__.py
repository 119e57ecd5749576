"""Hydra's configuration files, shipped as `srn_torch.conf`."""
