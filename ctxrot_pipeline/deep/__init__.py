"""Deep analysis: a model examines flagged sessions from a sandbox, within rates and a budget."""
