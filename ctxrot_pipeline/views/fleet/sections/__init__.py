"""Each function here builds one section, or None where it has nothing to say."""
