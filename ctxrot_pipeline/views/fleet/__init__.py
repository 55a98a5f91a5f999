"""What a report says of a fleet, in what order and words."""
