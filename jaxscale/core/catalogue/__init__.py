"""What jaxscale knows by name. Nothing here imports JAX, NumPy or pandas."""
