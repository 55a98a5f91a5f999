"""What is said of one session, in what order and words. The page, terminal and TUI lay it out."""
