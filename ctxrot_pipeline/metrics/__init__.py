"""One file per family of metrics: frames in, frames out. docs/metrics.md defines them."""
