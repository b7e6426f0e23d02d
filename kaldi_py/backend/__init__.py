"""Device choice, matrix products, and the decorators that turn functions into kernels."""
