"""Recording DSPy programs to a store, and querying it. Imports neither Polars nor Prefect."""
