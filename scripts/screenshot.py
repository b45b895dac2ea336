"""Takes the README's picture: the real designer, on an example that is really deployed.

Needs the sandbox's node.
"""

import asyncio
import re
import shutil
from pathlib import Path

from harness.commands import STACKWIRE, private_sandbox, run
from stackwire_designer.tui.app import Designer

ROOT = Path(__file__).parents[1]


async def picture(graph: Path) -> str:
    app = Designer(graph, "sandbox")
    app.title = "stackwire design"
    async with app.run_test(size=(190, 33)) as pilot:
        await pilot.pause(8)
        return app.export_screenshot()


def main() -> None:
    with private_sandbox() as folder:
        graph = Path(shutil.copytree(ROOT / "examples/shop", folder / "shop"), "graph.yaml")
        run(STACKWIRE, "run-graph", graph, "--sandbox", "--yes")
        image = asyncio.run(picture(graph))
    # The picture is to stand alone, and fetch no font.
    image = re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", image, flags=re.DOTALL)
    (ROOT / "docs/designer.svg").write_text(
        image.replace("Fira Code,", "Menlo, DejaVu Sans Mono, Consolas,")
    )


if __name__ == "__main__":
    main()
