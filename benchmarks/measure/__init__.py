"""Estimating from a sample: the labels that `survey` saves, and whether its intervals hold."""
