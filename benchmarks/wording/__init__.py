"""Fitting the classifiers of turns and replies, and measuring them."""
