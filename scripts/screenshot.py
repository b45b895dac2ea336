"""Records the README's pictures: the real designer, while it really deploys an example.

Needs the sandbox's node.
"""

import asyncio
import re
import shutil
from pathlib import Path

from textual.pilot import Pilot

from harness.commands import private_sandbox
from stackwire_designer.tui.app import Designer
from stackwire_designer.tui.dialogs import Question

ROOT = Path(__file__).parents[1]
_SIZE = (140, 34)
_FRAMES_OF_THE_RUN = 6
_SECONDS_A_FRAME = 1.6


async def record(graph: Path) -> list[str]:
    """Return the screens of a first deploy: the graph, the plan, the run, and the result."""
    app = Designer(graph, "sandbox")
    app.title = "stackwire design"
    async with app.run_test(size=_SIZE) as pilot:
        await pilot.pause(1)
        frames = [app.export_screenshot()]
        await pilot.press("p")
        await _until_question(pilot)
        frames.append(app.export_screenshot())
        await pilot.press("a")
        run = await _until_question(pilot)
        frames += run[:: max(1, len(run) // _FRAMES_OF_THE_RUN)][:_FRAMES_OF_THE_RUN]
        frames.append(app.export_screenshot())
        await pilot.press("escape")
        await pilot.pause(8)
        return [*frames, app.export_screenshot()]


async def _until_question(pilot: Pilot[None]) -> list[str]:
    frames = []
    await pilot.pause(1)
    while not isinstance(pilot.app.screen, Question):
        frames.append(pilot.app.export_screenshot())
        await pilot.pause(1)
    await pilot.pause(0.5)
    return frames


def animation(frames: list[str]) -> str:
    """Return one SVG that shows the frames in turn."""
    groups = []
    for index, frame in enumerate(frames):
        values = ";".join("inline" if turn == index else "none" for turn in range(len(frames)))
        seconds = _SECONDS_A_FRAME * len(frames)
        switch = f'attributeName="display" values="{values}" dur="{seconds:g}s"'
        groups.append(f'<g><animate {switch} repeatCount="indefinite"/>{frame}</g>')
    opening_tag = frames[0].partition(">")[0]
    return f"{opening_tag}>{''.join(groups)}</svg>"


def standalone(image: str) -> str:
    """Return an SVG that fetches no font."""
    image = re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", image, flags=re.DOTALL)
    return image.replace("Fira Code,", "Menlo, DejaVu Sans Mono, Consolas,")


def main() -> None:
    with private_sandbox() as folder:
        graph = Path(shutil.copytree(ROOT / "examples/shop", folder / "shop"), "graph.yaml")
        frames = list(map(standalone, asyncio.run(record(graph))))
    (ROOT / "docs/designer.svg").write_text(frames[-1])
    (ROOT / "docs/deploy.svg").write_text(animation(frames))


if __name__ == "__main__":
    main()
