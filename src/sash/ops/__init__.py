"""Operations: they check their inputs, resolve the geometry and hand over to a plan."""
