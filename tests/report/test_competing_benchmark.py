"""The benchmark of competing events must itself be right."""

import numpy as np
import pytest

from benchmarks.competing import cohorts
from benchmarks.competing.scores import brier


@pytest.mark.parametrize("design", [cohorts.linear, cohorts.nonlinear])
def test_the_true_risks_score_what_they_would_without_censoring(design, monkeypatch):
    monkeypatch.setattr(cohorts, "TESTED", 100_000)
    cohort = cohorts.synthetic(design)
    truth = cohort.truth
    scores = brier(np.array([truth, 0 * truth]), cohort.event, cohort.time, cohort.horizon)
    assert scores == pytest.approx([np.mean(truth * (1 - truth)), truth.mean()], rel=0.015)
