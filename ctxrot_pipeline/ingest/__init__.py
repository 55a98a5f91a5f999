"""From input paths to measured batches: plan, read, validate, tabulate."""
