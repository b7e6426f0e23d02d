"""exp for use inside kernels. It calls no library, so loops that use it vectorise."""

from numpy import float32, int32

_LEAST = -83.0
_LN2 = 0.6931471805599453


def exp_of_negative(x: float32) -> float32:
    """Return exp(x) for x <= 0, about as exact as x itself. Under -83 it is 0; a NaN stays one.

    With x / 4 = r - n ln 2, that is (exp(r) / 2^n)^4, and 2^n fits an integer.
    """
    inside = x if x > float32(_LEAST) else float32(_LEAST)
    n = int32(float32(0.5) - inside * float32(0.25 / _LN2))
    r = float32(0.25) * x + float32(n) * float32(_LN2)
    y = float32(1)
    for k in range(7):
        y = float32(1) + y * r * float32(1 / (7 - k))
    y = y * float32(int32(int32(1 << 30) >> n)) * float32(1 / (1 << 30))
    y = y * y
    return float32(0) if x < float32(_LEAST) else y * y
