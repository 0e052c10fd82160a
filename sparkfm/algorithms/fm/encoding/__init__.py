"""Conversion of raw columns and labels to sparse features."""
