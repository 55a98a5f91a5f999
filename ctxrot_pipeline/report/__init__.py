"""One model of the report, and its renderings as HTML and Markdown."""
