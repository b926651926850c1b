"""Points near a known plane: something to learn for the checks whose subject is not the model."""

from typing import Any, Tuple

import numpy as np

COEFFICIENTS = [2.0, -3.0, 0.5, 1.0]
INTERCEPT = 1.5
FEATURES = len(COEFFICIENTS)


def samples(seed: int, count: int = 128) -> Tuple[Any, Any]:
    """Inputs shaped (count, FEATURES) and targets shaped (count, 1), as float32."""
    random = np.random.RandomState(seed)
    inputs = random.normal(size=(count, FEATURES))
    targets = inputs.dot(COEFFICIENTS) + INTERCEPT + random.normal(scale=0.01, size=count)
    return inputs.astype(np.float32), targets.astype(np.float32).reshape(count, 1)
