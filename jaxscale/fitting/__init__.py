"""From runs to draws of the laws' coefficients."""
