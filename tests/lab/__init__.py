"""A private cloud for tests: moto's API in front of real hosts. Start at `tests.lab.lab.Lab`."""
