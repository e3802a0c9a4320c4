"""Runs the forward and backward hooks of blocks.

`points` finds the moments at which they fire, on the tape and in a trace. `firing` calls them, always in Python and on
copies of real arrays, so a hook does the same whether or not its block is compiled. `interference` refuses to compile a
call that uses an object which its hooks may change.

It may import `autograd` and the layers below it, but not the rest of `nn`.
"""
