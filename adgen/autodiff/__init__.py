"""The tangent and adjoint transformations, IR to IR."""
