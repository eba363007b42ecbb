"""Programs in bytes: choosing the grids of a float program, and turning steps between grids into integer arithmetic."""
