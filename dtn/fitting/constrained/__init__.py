"""Fits with a ridge, nonnegative or fixed cores, unknown entries or counts."""
