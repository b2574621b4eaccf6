"""Starting a network from another's weights, whatever its labels were."""

from torch import nn

from unhiss.errors import InputError, abridge
from unhiss.storage.checkpoint import Checkpoint


def inherit_weights(network: nn.Module, labels: list[str], source: Checkpoint) -> str:
    """Load all that fits, and say what did not. A label keeps its embedding by its name."""
    own, theirs = network.state_dict(), dict(source.averaged_weights())
    table = next((name for name in {*own, *theirs} if name.split(".")[-1] == "labels"), "")
    if (embeddings := theirs.pop(table, None)) is not None and table in own:
        for row, label in enumerate(labels):
            if label in source.labels:
                own[table][row] = embeddings[source.labels.index(label)]
    names = {*own, *theirs} - {table}
    if misfits := sorted(
        x for x in names if x not in own or x not in theirs or own[x].shape != theirs[x].shape
    ):
        raise InputError(
            f"These weights of train.init_from do not fit the network: {abridge(misfits)}. If you "
            "changed the network's code, use the version that trained it."
        )
    network.load_state_dict(own | theirs)
    new = [label for label in labels if label not in source.labels]
    gone = [label for label in source.labels if label not in labels]
    what = f"the rows of `{table}` for {abridge(new, 50)}" if new else "none"
    dropped = f" Labels left behind: {abridge(gone, 50)}." if gone else ""
    return f"Starting from the weights of step {source.step}. New weights: {what}.{dropped}"
