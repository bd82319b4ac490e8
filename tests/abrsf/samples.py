import numpy as np
from sksurv.util import Surv


def survival_sample(rows=400, seed=0, missing=0.0, tied=False, censored=0.3):
    """Log-normal times that depend on the first two of five features."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 5)).astype(np.float32)
    times = np.exp(2 + X[:, 0] + 0.5 * X[:, 1] + 0.3 * random.normal(size=rows))
    X[random.random(X.shape) < missing] = np.nan
    events = random.random(rows) >= censored
    return X, Surv.from_arrays(events, np.ceil(times) if tied else times)
