"""Transposed convolutions that exporters write against the specification, though their meaning is plain."""

from onnx import NodeProto

from sash.errors import SashError
from sash.onnx.drafts import Inapplicable, NodeDraft
from sash.onnx.graphs import Names
from sash.onnx.nodes import set_attributes
from sash.onnx.sites import Site


def respelled(site: Site, names: Names) -> list[NodeProto] | None:
    """Nodes that say the same within the specification, or None if the node has neither fault."""
    try:
        is_whole = len(site.node.input) > 1 and all(site.node.input[:2]) and any(site.node.output[:1])
        if site.op != "ConvTranspose" or not is_whole or not site.kernel:
            return None
    except SashError:  # Its attributes are damaged.
        return None
    rank, node = len(site.kernel), NodeProto()
    node.CopyFrom(site.node)
    if len(site.requested) == rank + 2:  # It lists the batch and the channels too.
        filters = site.weight[1] if site.weight and len(site.weight) > 1 else None
        if filters is not None and site.requested[1] != filters * site.group:
            return None
        set_attributes(node, output_shape=site.requested[2:])
        return [node]
    if len(site.pads) != 2 * rank or min(site.pads) >= 0:
        return None
    if site.requested:  # That takes the place of the pads.
        set_attributes(node, pads=None)
        return [node]
    try:
        return _lengthened(NodeDraft(site, names.fresh)) if site.auto_pad == "NOTSET" else None
    except Inapplicable:
        return None


def _lengthened(draft: NodeDraft) -> list[NodeProto]:
    """A negative pad adds cells that no tap reaches, which hold the bias alone."""
    site, (x, weight, *bias) = draft.site, filter(None, draft.site.node.input)
    added, rank = [max(0, -pad) for pad in site.pads], len(site.kernel)
    (y,) = draft.window(x, weight, pads=[max(0, pad) for pad in site.pads], output_padding=site.extras)
    y = draft.pad(y, added[:rank], added[rank:], 0.0)
    for name in bias:
        y = draft.add("Add", y, draft.reshape(name, [-1] + [1] * rank))
    return draft.finish([y])
