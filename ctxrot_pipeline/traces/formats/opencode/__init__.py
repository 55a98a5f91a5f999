"""OpenCode, whose two major versions keep their messages in different shapes."""
