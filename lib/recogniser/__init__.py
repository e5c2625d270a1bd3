"""A saved model that names the car in a new photo, or says that it does not know it."""

from lib.recogniser.fitting import fit, from_run
from lib.recogniser.model import Recogniser

__all__ = ["Recogniser", "fit", "from_run"]
