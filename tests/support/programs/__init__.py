"""Random tile programs, which must give the same bits on every device as on `ref`.

A program is its source alone. The signature says what to pass: an extent or scalar `n70` is 70,
and a tensor's comment names its layout and, for floats, its kind of data. docs/testing.md says
how to hunt with them.
"""
