"""The items of a `for_each`."""

from stackwire.contract.errors import Invalid
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode
from stackwire.graph.expressions.pending import Pending
from stackwire.graph.expressions.statics import Statics
from stackwire.graph.limits import MAX_LOOP_ITEMS, TooLarge
from stackwire.graph.settings import check_name
from stackwire.graph.spot import Spot


def items_of(node: YamlNode, statics: Statics, spot: Spot) -> dict[str, YamlNode] | None:
    """Return a loop's items by key, or None if they cannot be told.

    A key is part of its member's id. So a list's item goes by its own text, never by its place.
    """
    pairs: list[tuple[YamlNode | None, YamlNode]]
    if isinstance(node, YamlMap):
        pairs = [(node.keys[key], item) for key, item in node.values.items()]
    elif isinstance(node, YamlList):
        pairs = [
            (item.get("name") if isinstance(item, YamlMap) else item, item) for item in node.items
        ]
    else:
        if statics.is_known(node, spot):
            fault = Invalid("a loop goes over a map or a list", "Write one, or name a var that is.")
            statics.reader.reject(fault, spot)
        return None
    if len(pairs) > MAX_LOOP_ITEMS:
        cause = f"this loop has {len(pairs):,} items; the limit is {MAX_LOOP_ITEMS:,}"
        raise TooLarge(spot.line, cause)
    items: dict[str, YamlNode] = {}
    for key, item in pairs:
        try:
            if not isinstance(key, Pending) or statics.is_known(key, spot):
                items[_key(key, items)] = item
        except Invalid as fault:
            statics.reader.reject(fault, spot.on((key or item).line))
    return items if len(items) == len(pairs) else None


def item_of(key: str | YamlNode, value: YamlNode) -> YamlMap:
    """Return what `each` stands for."""
    values = {"key": Scalar(key, plain=False) if isinstance(key, str) else key, "value": value}
    return YamlMap(values, {name: Scalar(name) for name in values})


def _key(node: YamlNode | None, taken: dict[str, YamlNode]) -> str:
    if not isinstance(node, Scalar):
        raise Invalid("this item has no name", "Give it the key `name`, or loop over a map.")
    if node.text in taken:
        raise Invalid(f"{node.text!r} is in this loop twice", "Remove one of them.")
    return check_name(node.text)
