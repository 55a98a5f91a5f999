"""The stages of a fleet run. `pipeline.py` holds their order."""
