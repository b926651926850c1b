"""Making a host ready for checks: looking inside its runtime, and installing packages there."""
