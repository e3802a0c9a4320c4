"""Runs a function that cannot be traced whole: Python runs the statements that were refused, and the rest is compiled.

    def step(u, path):              # The driver, a copy of the function, is what runs.
        u = u + 0.1 * np.sin(u)     # A stretch: compiled as a function of `u`, which returns `u`.
        np.save(path, u)            # A break: the driver runs this statement itself.
        return (u * u).sum()        # Another stretch.

`outline` numbers the statements and finds their live variables. `driver` and `stretches` write the two kinds of code.
`running` decides, as a call goes, where each stretch ends. Stretches, and the functions that a driver calls, are the
*pieces*. A piece that declines a call has changed nothing, so the driver can always run its statements instead.

It may import `compiler` and all that that may.

Breaks are found in the source, since bytecode changes with each Python. All that Python runs is in one frame, so no
code has to be made again when a break turns up in the middle of a loop. A loop whose breaks are on branches is one
stretch, which returns the branch to go on at, and the driver enters the body there. What was learned is kept in a
*plan* for each entry of the function, but not on disk.

Only SciPy's solvers get a wrapper in place of the user's function, since other code might keep it or compare it.
"""
