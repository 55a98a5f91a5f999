"""Stage 5: what each user should change: their agent's settings, a policy, or a habit."""
