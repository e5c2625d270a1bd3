"""Recipes, the one training loop, the run store and dispatch."""
