"""What the compiler can prove about a function: types, shapes, aliasing, liveness and activity."""
