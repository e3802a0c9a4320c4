"""What the optimizer does to a graph, how to switch it, and a rewrite of your own."""

import numpy as np

import tracer

a, b = tracer.constant(7.9), tracer.constant(6.3)


@tracer.function
def add_constants(x):
    return (x + a) + a * b


@tracer.function
def transpose_twice(x):
    return (x.T + 1).T


@tracer.register("log1p")
class Log1p(tracer.Rewrite):
    def pattern(x):
        return np.log(1 + x)

    def replacement(x):
        return np.log1p(x)


@tracer.function(passes=["log1p"])
def growth(rate):
    return 100 * np.log(rate + 1)


def show(title, function, *arguments):
    concrete = function.get_concrete_function(*arguments)
    print(title)
    print("  traced:   ", dict(concrete.traced.op_counts()))
    print("  optimized:", dict(concrete.optimized.op_counts()))


show("Constant folding", add_constants, np.float64(8.9))
print(f"  add_constants(8.9) = {add_constants(np.float64(8.9)):.2f}")
with tracer.options(constant_folding=False):
    show("The same, with constant_folding off", add_constants, np.float64(8.9))
show("A double transpose", transpose_twice, np.ones((30, 40)))
show("A rewrite", growth, np.full(3, 1e-20))
print(f"  growth(1e-20) = {growth(np.full(3, 1e-20))[0]}")
