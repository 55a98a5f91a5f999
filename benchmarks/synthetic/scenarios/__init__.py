"""What the agents work on. Every name, number and document is made up."""
