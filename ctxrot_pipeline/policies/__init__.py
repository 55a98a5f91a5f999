"""Context policies: decisions over roles and sizes, which drive both replay and live manager."""
