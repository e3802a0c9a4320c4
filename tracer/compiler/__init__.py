"""Takes a function through the stages of compilation: tracing, the passes, and a back end.

`pipeline` holds the stages, and `calls` uses them to compile one call into an `Entry`. An entry is a generated
function that checks its guards before it has any effect, and returns `MISS` if one fails. `cache` finds the entry
for a call, `gains` and `budgets` tell when compiling is not worth it, and `stored` keeps entries on disk.
Running in Python what it declines is left to `tracer.breaks` and `tracer.api`.

It may import `ir`, `backends`, `errors` and `frontend`, but not its own subfolder `export`.
"""
