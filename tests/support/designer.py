"""Drives the designer: through Textual's pilot, and for real in tmux."""

import asyncio
import functools
import shutil
import subprocess
from contextlib import asynccontextmanager

from textual import events

from harness.polling import eventually
from stackwire_designer.tui.app import Designer
from stackwire_engine.tools.sources import Conda
from stackwire_engine.tools.tool import Tool
from tests.support.project import COMMAND

TMUX = Tool("tmux", (), None, (Conda("tmux", "3"),))


def synchronous(test):
    @functools.wraps(test)
    def run(*args, **fixtures):
        asyncio.run(test(*args, **fixtures))

    return run


@asynccontextmanager
async def designing(project, size=(160, 48), **options):
    app = Designer(project.folder / "graph.yaml", **options)
    async with app.run_test(size=size, notifications=True) as pilot:
        user = User(app, pilot)
        await user.waits_for("help")
        yield user


class User:
    def __init__(self, app, pilot):
        self.app = app
        self.pilot = pilot

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def text(self):
        return self.app.workspace.text

    async def waits_for(self, words, *, gone=False):
        for _ in range(1200):
            await self.pilot.pause()
            if (words in self.screen) != gone:
                return
            await asyncio.sleep(0.03)
        raise AssertionError(f"{words!r} never {'went' if gone else 'came'}:\n{self.screen}")

    async def reads_error(self):
        """Wait for an error message, and return its text, which the screen may wrap."""
        for _ in range(1200):
            for message in self.app._notifications:
                if message.severity == "error":
                    return message.message
            await asyncio.sleep(0.05)
        raise AssertionError(f"no error came:\n{self.screen}")

    async def presses(self, *keys):
        await self.pilot.press(*keys)
        await self._keys_are_taken()

    async def types(self, text):
        """All at once, as over a slow link."""
        for character in text:
            key = {"\n": ("enter", "\r"), " ": ("space", " "), "/": ("slash", "/")}.get(
                character, (character, character)
            )
            self.app.post_message(events.Key(*key))
        await self.pilot.pause()
        await self._keys_are_taken()

    async def _keys_are_taken(self):
        await asyncio.wait_for(self.app.type_ahead.waiting.join(), 60)

    async def answers(self, title, text):
        await self.waits_for(title)
        await self.types(text)
        await self.presses("enter")

    def place_of(self, words):
        return next(
            (line.index(words), y)
            for y, line in enumerate(self.screen.splitlines())
            if y and words in line
        )

    async def clicks(self, words, **options):
        await self.waits_for(words)
        x, y = self.place_of(words)
        await self.pilot.click(offset=(x + 1, y), **options)

    async def goes_to(self, name):
        await self.presses("slash")
        await self.answers("Find", name)
        await self.waits_for("Find an instance", gone=True)

    def on_screen(self, cell):
        canvas = self.app.canvas
        return cell[0] - canvas.origin[0], cell[1] - canvas.origin[1] + canvas.region.y

    def card(self, name):
        """A cell of a card that is on no port."""
        rect = self.app.canvas.scene.rects[name]
        return self.on_screen((rect.left + 4, rect.top))

    def room_in(self, frame):
        rect = self.app.canvas.scene.rects[frame]
        return self.on_screen((rect.left + 2, rect.bottom - 1))

    def port(self, name, *, output):
        scene = self.app.canvas.scene
        rect = scene.rects[name]
        if output:
            return self.on_screen(
                (rect.right, scene.outlet_row(name, scene.cards[name].outlets[0]))
            )
        return self.on_screen((rect.left, scene.inlet_row(name, 0)))

    async def pastes(self, text):
        self.app.post_message(events.Paste(text))
        await self.pilot.pause()
        await self._keys_are_taken()

    async def drags(self, start, end):
        await self.pilot.mouse_down(offset=start)
        await self.pilot.hover(offset=((start[0] + end[0]) // 2, end[1]))
        await self.pilot.hover(offset=end)
        await self.pilot.mouse_up(offset=end)


class Tmux:
    def __init__(self, folder, *args, size=(120, 40)):
        self._tmux = [
            shutil.which("tmux") or TMUX.ensure(print).path,
            "-u",
            "-f",
            "/dev/null",
            "-S",
            folder / "tmux.sock",
        ]
        self._call(
            *("set", "-g", "remain-on-exit", "on", ";"),
            "new-session",
            "-d",
            "-x",
            size[0],
            "-y",
            size[1],
            # Importing readline exports these, and they would override the size of the pane.
            *("env", "-u", "COLUMNS", "-u", "LINES"),
            f"TEST_PROJECT={folder}",
            COMMAND,
            "design",
            folder,
            *args,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._call("kill-server")

    @property
    def screen(self):
        return self._call("capture-pane", "-p", "-S", "-1")

    def after(self, words, *keys):
        try:
            eventually(lambda: words in self.screen, 120)
        except AssertionError:
            raise AssertionError(f"{words!r} never came:\n{self.screen}") from None
        self._call("send-keys", *keys)

    def paste(self, text):
        self._call("set-buffer", text)
        self._call("paste-buffer", "-p")

    def resize(self, width, height):
        self._call("resize-window", "-x", width, "-y", height)

    def _call(self, *args):
        return subprocess.run([*self._tmux, *map(str, args)], capture_output=True, text=True).stdout
