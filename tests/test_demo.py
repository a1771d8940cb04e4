import os
import re
import subprocess
import sys


def test_each_task_of_the_demo_is_well_ahead_of_its_baseline():
    """This tests every job as users compile it. The rest of the suite replaces their options."""
    command, environment = [sys.executable, "-m", "jaxsel"], os.environ | {"XLA_FLAGS": ""}
    text = subprocess.check_output(command, env=environment, encoding="utf-8")
    rows = re.findall(r"(?m)^.{17}(.+?) +([\d.]+) ± .* ([\d.]+) ± ", text)
    ours, baseline = ({row[0]: float(row[side]) for row in rows} for side in (1, 2))
    assert ours["select"] > 85 > 75 > baseline["select"] > 55
    assert ours["prune"] > 85 > 75 > baseline["prune"] > 55
    assert ours["deduplicate"] > 95 > 20 > baseline["deduplicate"]
    assert 0 < ours["survey"] < 0.7 * baseline["survey"]
    assert ours["rerank"] > 7 > 5 > baseline["rerank"]
    assert ours["k-DPP"] > 3.2 > 2.8 > baseline["k-DPP"]
    assert ours["DCTED"] > 82 > 75 > baseline["DCTED"] > 55
    sweep = [score for name, score in ours.items() if name.startswith("RPE")]
    assert len(set(sweep)) == 3
    assert ours["RPE, 1e-03"] > baseline["RPE, 1e-03"] + 6  # the default ridge


def test_help_does_not_run_the_demo():
    text = subprocess.check_output([sys.executable, "-m", "jaxsel", "--help"], text=True)
    assert text.startswith("usage: python -m jaxsel")
    assert "accuracy" not in text
