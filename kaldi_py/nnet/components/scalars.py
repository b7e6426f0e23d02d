"""Functions of one number, for use inside kernels. They call no library, so loops vectorise."""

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


def _quartic(s: float32, a: float, b: float, c: float, d: float) -> float32:
    return float32(1) + s * (float32(a) + s * (float32(b) + s * (float32(c) + s * float32(d))))


def tanh32(x: float32) -> float32:
    """A ratio of polynomials, fitted for the least relative error up to 9. It is within 4e-7."""
    x = float32(9) if x > float32(9) else x
    x = float32(-9) if x < float32(-9) else x
    top = _quartic(x * x, 0.13383985, 3.4990008e-3, 2.0661337e-5, 1.3419916e-8)
    y = x * top / _quartic(x * x, 0.46717307, 2.5890224e-2, 3.291046e-4, 7.8047697e-7)
    y = float32(1) if y > float32(0.9999997) else y
    return float32(-1) if y < float32(-0.9999997) else y


def sigmoid32(x: float32) -> float32:
    """For gates: the error is small, but not beside a tiny result, as `Sigmoid`'s is."""
    return float32(0.5) + float32(0.5) * tanh32(float32(0.5) * x)


def clipped(value: float32, cap: float32) -> float32:
    """Limit a value to [-cap, cap]. A NaN stays one."""
    below = cap if value > cap else value
    return -cap if below < -cap else below
