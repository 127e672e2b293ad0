"""Compiling users' code, and the code that relies on Numba's internals.

Start at `compiler`, which copies a function for Numba. The copy goes through `desugaring` (its
source), `passes` (its intermediate code) and `lowering` (its machine code), and `entries` calls it
and keeps it on disk under its `digest`. `records`, `overloads`, `typed_forms` and
`generator_types` give Numba the types and functions that it lacks.

nearsight's own kernels use `kernel_cache`, and `lanes` or `float_lanes` for vector instructions.
"""
