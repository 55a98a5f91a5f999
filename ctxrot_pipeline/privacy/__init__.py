"""Keeping secrets, names and trace text out of what is shown or shared."""
