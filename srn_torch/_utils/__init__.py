"""Plumbing that every layer shares: files, compiled kernels, devices and processes."""
