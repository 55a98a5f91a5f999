"""Stage 4: all that needs every session, such as filters, totals and the rot curve."""
