"""Saving a fit's state, and resuming from it. docs/checkpoints.md gives the rules and the layout."""
