"""Fit the classifiers of turns and replies again, and write their weights into the package."""

import argparse
from pathlib import Path

from benchmarks.wording.corpus import EXAMPLES, TEAMS, read_teams, written
from benchmarks.wording.fitting import fitted
from ctxrot_pipeline.stages.read.signs.classifier import WEIGHTS_FILE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help="holds labels/ and each team's folders")
    parser.add_argument("--teams", nargs="+", choices=TEAMS, default=list(TEAMS))
    options = parser.parse_args()
    teams = read_teams(options.traces, options.teams)
    fitted(written(EXAMPLES), teams).save(WEIGHTS_FILE)
    turns = sum(len(team.turns) for team in teams)
    print(f"Fitted on {turns:,} labelled turns. Wrote {WEIGHTS_FILE}.")


if __name__ == "__main__":
    main()
