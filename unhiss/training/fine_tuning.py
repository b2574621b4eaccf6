"""Starting a network from another's weights, whatever its labels were."""

from torch import nn

from unhiss.conditioning.conditioning import Conditioning
from unhiss.errors import InputError, abridge
from unhiss.storage.checkpoint import Checkpoint


def inherit_weights(network: nn.Module, conditioning: Conditioning, source: Checkpoint) -> str:
    """Load all that fits, and say what did not. A label keeps its embedding by its name."""
    rows = conditioning.vector_names()
    their_rows = Conditioning(source.config, source.conditioners).vector_names()
    own, theirs = network.state_dict(), dict(source.averaged_weights())
    table = next((name for name in {*own, *theirs} if name.split(".")[-1] == "labels"), "")
    if not table and rows != their_rows:
        raise InputError(
            "train.init_from has other labels or conditioners, and its backbone has no weight "
            "called `labels` with a row for each. Keep them as they were, or train a new model."
        )
    if (embeddings := theirs.pop(table, None)) is not None and table in own:
        for number, row in enumerate(rows):
            if row in their_rows:
                own[table][number] = embeddings[their_rows.index(row)]
    switched = {name for name in own.keys() ^ theirs.keys() if name.startswith("known.")}
    theirs = {name: weight for name, weight in theirs.items() if name not in switched}
    fitting = {name for name in own.keys() & theirs.keys() if own[name].shape == theirs[name].shape}
    if misfits := sorted({*own, *theirs} - fitting - switched - {table}):
        raise InputError(
            f"These weights of train.init_from do not fit the network: {abridge(misfits)}. If you "
            "changed the network's code, use the version that trained it."
        )
    network.load_state_dict(own | theirs)
    new = [_named(*row) for row in rows if row not in their_rows]
    gone = [_named(*row) for row in their_rows if row not in rows]
    parts = [f"the rows of `{table}` for {abridge(new, 50)}"] * bool(new)
    parts += ["those of model.inpainting"] * bool(switched & own.keys())
    what = ", and ".join(parts) or "none"
    dropped = f" Labels left behind: {abridge(gone, 50)}." if gone else ""
    return f"Starting from the weights of step {source.step}. New weights: {what}.{dropped}"


def _named(conditioner: str, row: object) -> str:
    return row if isinstance(row, str) else f"{conditioner}[{row}]"
