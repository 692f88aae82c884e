import runpy

import numpy as np

from support.franka_standin import ROOT


def test_the_simulated_controller_answers_a_step_as_frankys_does():
    compare = runpy.run_path(str(ROOT / "benchmarks" / "step_response.py"))["compare"]
    for step in ([0.006, 0.006, 0.006, 0, 0, 0], [0, 0, 0, 0.03, 0.03, 0.03]):
        ours, theirs = compare(step, frictionless=True)
        assert ours.max() > 0.9 and np.abs(ours - theirs).max() < 0.06
