"""carstudy: fine-grained and open-set vehicle recognition."""

__version__ = "0.2.0"
