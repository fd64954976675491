"""The kernel, which runs cells of Python inside the sandbox as a notebook does.

It runs on the operator's Python, which can be as old as 3.9, and needs only the standard library. The cells
run in the kernel's process and can do all that it can, so the kernel is no security boundary and the host
trusts nothing that it sends.

The sandbox has no compiled copy of these modules, so every line that is imported at the start delays the
first result. A module that only some cells need is therefore imported inside the function that uses it.
"""
