"""One core's subproblem, which an objective sets and a constraint solves."""
