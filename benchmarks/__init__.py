"""Benchmarks, and the generator of synthetic fleets."""
