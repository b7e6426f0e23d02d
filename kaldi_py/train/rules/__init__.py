"""What becomes of a layer's gradient: the update rule of each generation, and natural gradient."""
