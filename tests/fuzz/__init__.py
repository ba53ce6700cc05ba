"""The fuzzers' seeds, and the program that runs them."""
