"""Estimates and confidence intervals that several studies use."""
