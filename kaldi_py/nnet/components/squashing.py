"""tanh and the sigmoid for use inside kernels. They call no library, so their loops vectorise."""

from numpy import float32


def tanh32(x: float32) -> float32:
    """Lambert's continued fraction x / (1 + x^2 / (3 + x^2 / (5 + ...))), within 4e-7."""
    x = float32(9) if x > float32(9) else x
    x = float32(-9) if x < float32(-9) else x
    square = x * x
    top = float32(27)
    bottom = float32(1)
    for k in range(13):
        above = float32(25 - 2 * k) * top + square * bottom
        bottom = top
        top = above
    y = x * bottom / top
    y = float32(1) if y > float32(1) else y
    return float32(-1) if y < float32(-1) else y


def sigmoid32(x: float32) -> float32:
    return float32(0.5) + float32(0.5) * tanh32(float32(0.5) * x)
