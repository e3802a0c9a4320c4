"""One decorated function on dask's worker processes and on joblib's. Needs `dask[distributed]` and `joblib`."""

import dask.array
import joblib
import numpy as np
from dask.distributed import Client, LocalCluster

import tracer


@tracer.function(strict=True)
def escape_times(points):
    """How many steps each point takes to leave the Mandelbrot set's disc."""
    steps = np.zeros(points.shape, np.int64)
    for i in range(len(points)):
        x = y = 0.0
        while steps[i] < 100 and x * x + y * y < 4:
            x, y = x * x - y * y + points[i], 2 * x * y + 0.5
            steps[i] += 1
    return steps


def main() -> None:
    points = np.linspace(-2, 1, 8000)
    wanted = escape_times.python_function(points)

    cluster = LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        blocks = dask.array.from_array(points, chunks=1000)
        got = blocks.map_blocks(escape_times, meta=np.empty(0, np.int64)).compute()
    print("dask agrees with NumPy:", np.array_equal(got, wanted))

    parts = joblib.Parallel(n_jobs=2)(joblib.delayed(escape_times)(part) for part in np.split(points, 8))
    print("joblib agrees with NumPy:", np.array_equal(np.concatenate(parts), wanted))


if __name__ == "__main__":
    main()
