"""Inference of `ReadOptions` from a source. The entry point is `options.infer_read_options`."""
