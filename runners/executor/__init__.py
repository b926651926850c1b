"""From a plan to results: scheduling checks, attempting them, and reusing earlier passes."""
