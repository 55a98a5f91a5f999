"""The page of each session, as data that the report's script lays out."""
