"""What the tests of SPIR-V modules need."""
