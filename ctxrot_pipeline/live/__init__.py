"""Running a context policy inside an agent loop."""
