"""Runs an update rule, an activation or a loss once on symbols, and records straight-line code.

Every back end binds that code to its own operations, so the function is written once.
"""
