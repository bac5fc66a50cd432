"""What the fork server imports and runs once, so that no worker has to."""

import lightgbm
import numpy as np
import pandas as pd
import pyarrow  # noqa: F401
import sklearn.ensemble
import sklearn.impute
import sklearn.linear_model
import sklearn.pipeline

# A first fit fills caches and imports more, which costs as much as a small cohort's whole fit.
_TABLE = pd.DataFrame(np.eye(4), columns=list("abcd"))
for _learner in (
    sklearn.linear_model.LogisticRegression(),
    lightgbm.LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1),
):
    sklearn.pipeline.make_pipeline(_learner).fit(_TABLE, [0, 1, 0, 1]).predict_proba(_TABLE)
