"""The one way to train: many recipes in, each missing run trained once, dependencies first."""

from collections.abc import Iterable

from tqdm.auto import tqdm

from lib.training.recipe import Recipe
from lib.training.store import is_finished, train_one
from lib.workspace import Workspace


def in_training_order(recipes: Iterable[Recipe]) -> list[Recipe]:
    """The recipes and all that they depend on, each once, teachers before students."""
    ordered: dict[str, Recipe] = {}

    def visit(recipe: Recipe) -> None:
        if recipe.key not in ordered:
            for dependency in recipe.dependencies:
                visit(dependency)
            ordered[recipe.key] = recipe

    for recipe in recipes:
        visit(recipe)
    return list(ordered.values())


def train(recipes: Iterable[Recipe], workspace: Workspace) -> None:
    """Taking the keys fetches every starting weight, so weights that cannot be had stop this before any training."""
    missing = [recipe for recipe in in_training_order(recipes) if not is_finished(recipe, workspace)]
    for recipe in tqdm(missing, desc="Training", unit="run", leave=False, delay=1):
        train_one(recipe, workspace)
