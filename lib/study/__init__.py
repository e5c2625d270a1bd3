"""What every notebook starts with: its parameters turned into photos, splits, recipes and a place for results."""

from lib.study.cross_domain import CrossDomainStudy
from lib.study.experiment import results_folder
from lib.study.notebook import notebook_parameters
from lib.study.open_set import Study

__all__ = ["CrossDomainStudy", "Study", "notebook_parameters", "results_folder"]
