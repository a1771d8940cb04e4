"""The command that regenerates the manual's figures finds those that the pages show."""

from benchmarks.__main__ import commands_of

PAGE = """
python -m benchmarks.accuracy --splits 5 \\
    --sets digits  # a minute
Each is a mean (`python -m benchmarks.measure --data DATA --parts speed`), as
`python -m benchmarks.measure --parts speed` shows.
python -m benchmarks.fetch --data data
"""


def test_commands_are_joined_across_lines_and_run_once_with_no_data_folder():
    assert commands_of(PAGE) == [
        ["benchmarks.accuracy", "--splits", "5", "--sets", "digits"],
        ["benchmarks.measure", "--parts", "speed"],
    ]
