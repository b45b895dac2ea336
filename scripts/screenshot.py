"""Takes the README's picture: the real designer, on an example that is really deployed.

Needs the sandbox's node.
"""

import asyncio
import re
import shutil
from pathlib import Path

from benchmarks.harness import STACKWIRE, private_sandbox, run
from stackwire_designer.tui.app import Designer

ROOT = Path(__file__).parents[1]


async def picture(graph: Path) -> str:
    app = Designer(graph, "sandbox")
    app.title = "stackwire design"
    async with app.run_test(size=(150, 34)) as pilot:
        await pilot.pause(2)
        await pilot.press("slash", *"api", "enter")
        await pilot.pause(1)
        return app.export_screenshot()


def main() -> None:
    with private_sandbox() as folder:
        graph = Path(
            shutil.copytree(ROOT / "examples/three-tier", folder / "three-tier"), "graph.yaml"
        )
        run(STACKWIRE, "run-graph", graph, "--sandbox", "--yes")
        graph.write_text(graph.read_text().replace("replicas: 2", "replicas: 3"))
        image = asyncio.run(picture(graph))
    # The picture is to stand alone, and fetch no font.
    image = re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", image, flags=re.DOTALL)
    (ROOT / "docs/designer.svg").write_text(
        image.replace("Fira Code,", "Menlo, DejaVu Sans Mono, Consolas,")
    )


if __name__ == "__main__":
    main()
