"""Filling in a run's settings from what people write: a TOML file, and flags above it."""

from ctxrot_pipeline.config_file.flags import given, with_deep, with_filters, with_policies
from ctxrot_pipeline.config_file.reading import with_config_file

__all__ = ["given", "with_config_file", "with_deep", "with_filters", "with_policies"]
