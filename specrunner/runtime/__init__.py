"""What every check stands on: building ops and tensors from their descriptions, and comparing results."""
