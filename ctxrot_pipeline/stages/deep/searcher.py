"""A program that searches texts for a pattern. It runs apart, so that a slow one can be killed.

It reads [pattern, texts] as JSON, and writes [place, start] for each text that matches.
"""

import json
import re
import sys


def main() -> None:
    pattern, texts = json.load(sys.stdin)
    try:
        compiled = re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    except (re.error, OverflowError, RecursionError):
        # Such as "foo(", which was meant as plain text.
        compiled = re.compile(re.escape(pattern), re.IGNORECASE)
    matches = enumerate(map(compiled.search, texts))
    json.dump([[place, match.start()] for place, match in matches if match], sys.stdout)


if __name__ == "__main__":
    main()
