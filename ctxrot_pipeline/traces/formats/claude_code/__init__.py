"""Claude Code: its transcripts, what it attaches to them, and its own totals."""
