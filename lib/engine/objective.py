"""What a method must supply to be trained by the one loop."""

from abc import ABC, abstractmethod

from torch import nn

from lib.engine.loader import Feed
from lib.engine.loop import Task
from lib.engine.recipe import Recipe
from lib.system.keys import fields_of
from lib.system.workspace import Workspace


class Objective(ABC):
    """A method and its settings, as a frozen dataclass."""

    @abstractmethod
    def network(self, recipe: Recipe) -> nn.Module:
        """The network whose weights the run keeps, in its starting state."""

    @abstractmethod
    def feeds(self, recipe: Recipe, workspace: Workspace) -> tuple[Feed, Feed]:
        """The training batches and the validation batches."""

    @abstractmethod
    def task(self, recipe: Recipe, workspace: Workspace) -> Task:
        """The network with its loss and its validation figure."""

    def __str__(self) -> str:
        numbers = [f"{name}={value:g}" for name, value in fields_of(self).items() if isinstance(value, int | float)]
        return f"{type(self).__name__}({', '.join(numbers)})"
