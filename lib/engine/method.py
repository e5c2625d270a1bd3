"""What a method must say to be trained by the one loop. lib/training/__init__.py explains it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lib.engine.loader import Batch, Loader, Side
from lib.engine.recipe import Recipe
from lib.system.keys import fields_of
from lib.system.workspace import Workspace

Terms = dict[str, Tensor]


@dataclass(frozen=True)
class Method:
    def network(self, recipe: Recipe) -> nn.Module:
        """The network whose weights the run keeps, untrained."""
        raise NotImplementedError(f"{type(self).__name__} must define `network`.")

    def initial_network(self, recipe: Recipe, workspace: Workspace) -> nn.Module:
        """The same as training finds it: with an earlier run's weights, say."""
        return self.network(recipe)

    def helpers(self, network: Any, recipe: Recipe, workspace: Workspace) -> dict[str, Any]:
        """What the loss needs and the run does not keep. Modules and parameters among them train too."""
        return {}

    def batches(self, side: Side) -> Loader:
        """What a batch of the training photos holds, or of the validation photos."""
        raise NotImplementedError(f"{type(self).__name__} must define `batches`.")

    def loss(self, network: Any, batch: Batch, *_: Any, **helpers: Any) -> Tensor | Terms:
        """One number, or named terms whose sum is minimised."""
        raise NotImplementedError(f"{type(self).__name__} must define `loss`.")

    def validate(self, network: Any, batches: Iterable[Batch], loss: Callable[[Batch], Terms]) -> float:
        """The figure that picks the best epoch, where larger is better: by default, minus the loss."""
        return -torch.stack([torch.stack(list(loss(batch).values())).sum() for batch in batches]).mean().item()

    def mixed(self, recipe: Recipe) -> bool:
        return recipe.model.mixed

    def __str__(self) -> str:
        numbers = [f"{name}={value:g}" for name, value in fields_of(self).items() if isinstance(value, int | float)]
        return f"{type(self).__name__}({', '.join(numbers)})"


class Learner(nn.Module):
    """A method with its network and helpers: all that the loop knows of a run."""

    def __init__(self, recipe: Recipe, workspace: Workspace) -> None:
        super().__init__()
        self.method: Method = recipe.objective
        self.mixed, self.network = self.method.mixed(recipe), self.method.initial_network(recipe, workspace)
        self.helpers = nn.Module()
        helpers = self.method.helpers(self.network, recipe, workspace)
        self.names = list(helpers)
        for name, helper in helpers.items():
            if isinstance(helper, Tensor) and not isinstance(helper, nn.Parameter):
                self.helpers.register_buffer(name, helper)
            else:
                setattr(self.helpers, name, helper)

    def loss(self, batch: Batch) -> Terms:
        terms = self.method.loss(self.network, batch, **{name: getattr(self.helpers, name) for name in self.names})
        terms = terms if isinstance(terms, dict) else {"loss": terms}
        if not all(isinstance(term, Tensor) and term.ndim == 0 for term in terms.values()):
            raise ValueError("A loss must return one number as a tensor, or a dict of them. Take the batch's mean.")
        return terms

    def validate(self, batches: Iterable[Batch]) -> float:
        return float(self.method.validate(self.network, batches, self.loss))
