"""Programs to try the recorder with. They need no API key."""
