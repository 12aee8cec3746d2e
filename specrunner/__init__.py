"""Test PyTorch code from YAML."""
