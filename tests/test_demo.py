import re
import subprocess
import sys

from jaxsel.__main__ import main


def test_each_job_of_the_demo_is_well_ahead_of_its_baseline(capsys):
    main(splits=2)
    rows = re.findall(r"(\w+) +([\d.]+) ± .* ([\d.]+) ± ", capsys.readouterr().out)
    ours, baseline = ({row[0]: float(row[side]) for row in rows} for side in (1, 2))
    assert list(ours) == ["select", "prune", "deduplicate", "survey", "rerank"]
    assert ours["select"] > 85 > 75 > baseline["select"] > 55
    assert ours["prune"] > 85 > 75 > baseline["prune"] > 55
    assert ours["deduplicate"] > 95 > 20 > baseline["deduplicate"]
    assert 0 < ours["survey"] < 0.7 * baseline["survey"]
    assert ours["rerank"] > 7 > 5 > baseline["rerank"]


def test_help_does_not_run_the_demo():
    text = subprocess.check_output([sys.executable, "-m", "jaxsel", "--help"], text=True)
    assert text.startswith("usage: python -m jaxsel")
    assert "accuracy" not in text
