"""Runs a function that cannot be traced whole: Python runs the statements that were refused, and the rest is compiled.

    def step(u, path):              # The driver, a copy of the function, is what runs.
        u = u + 0.1 * np.sin(u)     # A stretch: compiled as a function of `u`, which returns `u`.
        np.save(path, u)            # A break: the driver runs this statement itself.
        return (u * u).sum()        # Another stretch.

`outline` numbers the statements and finds their live variables. `driver` and `stretches` write the two kinds of code.
`running` decides, as a call goes, where each stretch ends. Stretches, and the functions that a driver calls, are the
*pieces*. A piece that declines a call has changed nothing, so the driver can always run its statements instead.

It may import `compiler` and all that that may.
"""
