"""The random cases of sweep.py. families.py lists them."""
