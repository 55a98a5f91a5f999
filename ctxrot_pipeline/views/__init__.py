"""What is said of a fleet and of a session, and the places where it is shown."""
