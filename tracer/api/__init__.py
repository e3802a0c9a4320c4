"""What users call to compile and run functions: `function`, `load`, `device_put` and `Rewrite`.

A decorated function keeps a cache of compiled entries, and runs as plain NumPy where none can be made. Either way, a
call has the results, effects and exceptions of the undecorated function. docs/differences.md names the kinds of
exception, and these are the rare cases of each kind.

Last bits
    A function that Python runs at first may change its last bits at the call at which it is compiled, in every run
    alike. `solve`, `inv` and `det` up to 4 by 4 are generated code, unless the matrix is nearly singular. `reduce` of
    `power` and `arctan2` takes every term, where NumPy with AVX-512 can skip some. In a complex sum of products with
    infinities, the other part may be the NaN. `gammaln` of float64 can exceed 4 ULP next to its zeros between -19 and
    -2, as SciPy's does.

What NumPy leaves unspecified
    `np.empty`, and what a ufunc with `where` and no `out` skips, hold zeros. `overwrite_input=True` leaves the input as
    it is. Other values may come of a sparse index out of range, `searchsorted` in an unsorted table, a false
    `assume_unique`, and before NumPy 2.6 `digitize` with bins that float64 cannot order. 0.0 and -0.0 may change places
    in a median or an unstable sort.

Warnings
    A `ComplexWarning`, or a warning from a call on constants, is given while tracing. One from an installed package
    comes when the graph has run or before the next `print`, and under the default filter may be shown only once.

Layout and identity
    A fresh result is dense and writeable, and a complex one may have a base. What `broadcast_arrays` and
    `meshgrid(copy=False)` broadcast is read-only. `timedelta64 // timedelta64` gives `int64`, not the equal `longlong`.
    A pandas result's index may be a view where pandas gives the same object, or the reverse, and two computed results
    share no memory. Equal copies stand for a returned tuple that is an item of a long outside container, and for one
    container that a compiled loop puts in a list several times. Under `strict`, a slice that is appended to an outside
    list does not share memory with its array. `__del__` runs when the call or the stretch ends.

Timing
    Other threads and signal handlers see the state of the call's start, or of its latest effect. What they change, or
    a hook from an installed library changes, is seen by the next call. A loop that waits for such a change runs in
    Python, unless it also sets that flag itself, looks at it only inside a helper that raises or takes the loop's
    variables, or is a `for` under a gradient. A NumPy generator that native code draws from stays locked until the
    call ends or enters Python. Threads that share one of Python's may skip numbers, and a call that runs again in
    Python may repeat another thread's. `tqdm` is updated about 200 times, and starts a new bar if the call runs again.

Ctrl-C
    With standard operators, it is raised once they have run. In a loop on several threads, the steps that have landed
    need not be the first. An attribute that is given a view which the data pick is left with a copy. Under `strict`,
    the handlers of a `try` or `with` do not run for Ctrl-C or a failing `print`.

Introspection
    Inside a trace, a decorated function looks like its plain one. `np.errstate(...)`, `catch_warnings()` and the views
    of an outside dict have the types of their stand-ins. At a break, the frame has variables named `_tr_...`, and lacks
    those that no later statement reads, unless a string in a call names them or the function uses `breakpoint`, `eval`
    or the like. There, the `TypeError` for a bad `*` argument may name another function. After a `print`, the message
    of an error from a list or a dict may be shorter. Under pytest, a line with an `assert` that was edited after its
    import is traced as the file now has it.

It may import `compiler`, `viewer` and the layers below them, but not `transforms`, `autograd` or `nn`.
"""
