"""tanh and the sigmoid for use inside kernels. They call no library, so their loops vectorise."""

from numpy import float32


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
    return float32(0.5) + float32(0.5) * tanh32(float32(0.5) * x)
