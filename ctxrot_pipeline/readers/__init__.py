"""One file per trace format, turning its records into the neutral model of `trace.py`."""
