"""Small facts that every other layer shares: axes, shapes, element types, seeds, options and safe writes."""
