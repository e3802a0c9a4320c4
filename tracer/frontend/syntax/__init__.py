"""Rewrites a function's source where Python has no special method for a stand-in to override: `if`, loops, `is`.

Such syntax becomes calls of the functions in `python/hooks.py`, which the rewritten code finds under a global name. So
this folder does not import them: of the front end it may import only `core`.

Rewritten code keeps the file name and the line numbers of the original. Source is used only if it compiles to the code
that the function really runs.

Also rewritten are f-strings, uses of lists of computed length, and attributes that a stand-in has itself.
"""
