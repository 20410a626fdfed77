"""The CPU's kernels, in Numba. Only `compiler` imports them.

A kernel takes the number of one work item, its thread's scratch memory, and then its own arguments. Items never write
to the same place, so results do not depend on the threads. Number formats are told apart at run time, so each kernel
is compiled once.
"""
