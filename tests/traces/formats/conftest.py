import pytest

from tests.support import measured, write_jsonl


@pytest.fixture
def read(traces):
    """Writes each list of lines into a file of its own, and measures them together."""

    def read_files(*files):
        for number, lines in enumerate(files):
            write_jsonl(traces / f"{number}.jsonl", lines)
        return measured(traces)

    return read_files
