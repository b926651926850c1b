"""Tests of merging, the reports, the gate and comparison."""
