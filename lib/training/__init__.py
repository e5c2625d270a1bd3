"""The methods, with their presets. A method is one frozen dataclass, whose fields are its settings.

A *recipe* joins a method to photos, a backbone, a schedule and a seed. A method says up to five things:

    network(recipe)                       the network that the run keeps
    initial_network(recipe, workspace)    the same as training finds it, if it starts from an earlier run
    helpers(network, recipe, workspace)   what only the loss needs, by name: a teacher's table, a frozen network
    batches(side)                         what a batch holds
    loss(network, batch, **helpers)       one number, or named terms that are added up

A classifier inherits all but its loss. Its network gives logits, and `network.features` what the head reads. Its
batch holds `photo` and `label`.

`side` is the training photos or the validation photos, `side.rows`. A *view* is such rows with steps applied.

    side.view(view)                       a stream of the view's pictures or features
    side.fresh(view, change)              the same, changed at random at each draw
    side.photos(rows)                     a stream of what the recipe's classifier reads
    side.aligned(order, a=..., b=...)     batches with the same rows of each stream, in `side.order(count)`
    side.paired(negatives, a=..., b=...)  batches that pair each row of `a` with a row of `b` of its class

A field that holds another recipe makes that recipe train first. `dispatch.train` trains any number of recipes.
"""
