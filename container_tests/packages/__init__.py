"""Checks of a package that needs no framework, and so runs beside any."""
