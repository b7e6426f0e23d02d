"""Print the float32 operations per second that NumPy's BLAS reaches on a large product."""

import timeit

import numpy as np

SIZE = 2048

if __name__ == "__main__":
    a, b, c = np.random.default_rng(0).standard_normal((3, SIZE, SIZE), dtype=np.float32)
    seconds = min(timeit.repeat(lambda: np.matmul(a, b, out=c), repeat=10, number=1))
    print(2 * SIZE**3 / seconds)
