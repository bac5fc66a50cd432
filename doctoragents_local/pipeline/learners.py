"""The learners: each one's settings, and the scikit-learn source that it becomes in model.py.

To add a learner:

1. Subclass `Learner` here, and list it in `LEARNERS`. `[model] learners` and the LLM can then choose it.
2. List the values that an LLM may give each new setting in `SETTINGS`.
3. Import its estimator in builtin/model.py, from which model.py takes its imports.
4. Give it a member in `start._members`: a spare one, unless every study should start with it.
5. Add it to `_MODELS` in agents/explorer.py if a search without an LLM should try it, and to docs/study.md.

Its SHAP values are sampled, unless evaluation/shap.py knows an exact method.
"""

from abc import ABC, abstractmethod
from typing import Literal

from pydantic import BaseModel, ConfigDict

from doctoragents_local.pipeline.source import docstring

Estimator = Literal["classifier", "regressor"]


class Learner(BaseModel, ABC):
    """The settings of one member of the ensemble."""

    model_config = ConfigDict(extra="forbid")

    learner: str  # its key in LEARNERS
    columns: Literal["core", "all"]  # "core" leaves out the wide set of summaries

    @abstractmethod
    def steps(self, estimator: Estimator) -> list[str]:
        """Return the source of each step of its scikit-learn pipeline. Missing features are NaN."""


class Linear(Learner):
    """Ridge regression, logistic or linear."""

    learner: Literal["linear"]
    scale: Literal["ranks", "standard"] = "ranks"
    freedom: float = 2  # the prior variance of the whole linear predictor

    def steps(self, estimator: Estimator) -> list[str]:
        final = (
            f"LogisticRegression(C={self.freedom!r}, max_iter=500)"
            if estimator == "classifier"
            else f"Ridge(alpha={4 / self.freedom!r})"
        )
        return [f"_Scores(ranks={self.scale == 'ranks'})", final]


class Sparse(Learner):
    """Lasso regression, logistic or linear."""

    learner: Literal["lasso"]
    scale: Literal["ranks", "standard"] = "ranks"
    freedom: float = 2

    def steps(self, estimator: Estimator) -> list[str]:
        final = (
            f'LogisticRegression(C={self.freedom!r}, l1_ratio=1, solver="saga", tol=0.002, random_state=0)'
            if estimator == "classifier"
            else f"Lasso(alpha={0.005 / self.freedom!r})"
        )
        return [f"_Scores(ranks={self.scale == 'ranks'})", final]


class Boosting(Learner):
    """Gradient-boosted trees, by LightGBM."""

    learner: Literal["boosting"]
    trees: int
    leaves: int
    rate: float = 0.02
    column_share: float = 0.15
    min_leaf: int = 20
    random_splits: bool = True

    def steps(self, estimator: Estimator) -> list[str]:
        return [_lightgbm(estimator, self, learning_rate=self.rate, subsample=0.8, reg_lambda=5)]


class Forest(Learner):
    """A random forest, by LightGBM."""

    learner: Literal["forest"]
    trees: int
    leaves: int
    column_share: float = 0.3
    min_leaf: int = 5
    random_splits: bool = False

    def steps(self, estimator: Estimator) -> list[str]:
        return [_lightgbm(estimator, self, boosting_type="rf", subsample=0.632, reg_lambda=1)]


LEARNERS: dict[str, type[Learner]] = {
    "linear": Linear,
    "lasso": Sparse,
    "boosting": Boosting,
    "forest": Forest,
}

# What an LLM may choose. Short lists keep a small model's settings sane and its fits quick.
SETTINGS: dict[str, tuple[float, ...]] = {
    "freedom": (0.1, 0.3, 1, 2, 5, 10, 30),
    "trees": (100, 200, 400, 600, 1000),
    "leaves": (2, 4, 8, 12, 24, 48),
    "rate": (0.01, 0.02, 0.05, 0.1),
    "column_share": (0.05, 0.1, 0.15, 0.3, 0.5, 1),
    "min_leaf": (3, 5, 10, 20, 50, 100),
}


def render_learner(name: str, why: str, learner: Learner, estimator: Estimator) -> str:
    """Return the source of a model function that builds this learner."""
    steps = learner.steps(estimator)
    if learner.columns == "core":
        steps = ["_Core()", *steps]
    listed = "".join(f"        {step},\n" for step in steps)
    return f"def {name}() -> BaseEstimator:\n    {docstring(why)}\n    return make_pipeline(\n{listed}    )\n"


def _lightgbm(estimator: Estimator, trees: Boosting | Forest, **more: float | str) -> str:
    settings = {
        "n_estimators": trees.trees,
        "num_leaves": trees.leaves,
        "colsample_bytree": float(trees.column_share),
        "min_child_samples": trees.min_leaf,
        "extra_trees": trees.random_splits,
        **more,
        "subsample_freq": 1,
        "max_bin": 63,
        "force_col_wise": True,  # otherwise LightGBM picks a method by timing both, and fits vary
        "n_jobs": 1,
        "random_state": 0,
        "verbose": -1,
    }
    listed = "".join(f"            {key}={value!r},\n" for key, value in settings.items())
    return f"LGBM{estimator.title()}(\n{listed}        )"
