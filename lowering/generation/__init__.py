"""Text generation: a `transformers` model as compiled steps, under its own `generate`."""
