"""What every device must compute. Expected values come from NumPy, never from tilec."""
