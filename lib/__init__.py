"""carstudy: fine-grained and open-set vehicle recognition."""
