"""Descriptions to live ops, tensors and formulas."""
