"""Late values on their way into a program, and out of it."""

from typing import Any

import pulumi

from stackwire import UNKNOWN, Secret
from stackwire.values.tree import Tree, map_leaves, to_tree


def as_pulumi_input(leaf: Any) -> Any:
    return pulumi.Output.from_input(pulumi.output.UNKNOWN) if leaf is UNKNOWN else leaf


async def settled(tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: await settled(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [await settled(item) for item in tree]
    if not isinstance(tree, pulumi.Output):
        return tree
    if not await tree.is_known():
        return UNKNOWN
    value = await settled(to_tree(await tree.future()))
    if await tree.is_secret():
        return map_leaves(value, lambda leaf: Secret(leaf) if isinstance(leaf, str) else leaf)
    return value
