"""The built-in data set: cars rendered from a seed, with their ground truth."""

from lib.data.render.dataset import rendered_set

__all__ = ["rendered_set"]
