"""Writing a session of any format as one JSON record, which reads back to the same figures."""
