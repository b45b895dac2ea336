"""A service's variables: connections, secrets, and plain texts."""

import re
import shlex
from collections.abc import Callable, Collection
from itertools import chain, count
from typing import Any

from stackwire import Secret
from stackwire_designer.importing.compose.interpolation import UNSET, unset
from stackwire_designer.importing.compose.project import ComposeProject
from stackwire_designer.importing.compose.stores import URL, ComposedStore
from stackwire_designer.importing.compose.values import literal
from stackwire_designer.importing.draft import Args, Draft
from stackwire_designer.importing.secrecy import holds_a_login, looks_secret, with_secrets_replaced


class Variables:
    """One workload's variables. What its commands may not say in clear becomes one too."""

    def __init__(
        self, project: ComposeProject, stores: Collection[ComposedStore], written: dict[str, str]
    ) -> None:
        self._project = project
        self._stores = stores
        self._secret_names: set[str] = set()
        self._texts = dict(written)

    def command(self, words: list[str]) -> list[str]:
        """Return a command's words, with `$(NAME)` for each secret and each server's URL."""
        lifted: set[str] = set()

        def lift_url(url: re.Match[str]) -> str:
            store = next((each for each in self._stores if url["host"] in each.hosts), None)
            if store is None and not holds_a_login(url[0]):
                return url[0]
            name = self._add(f"{store.name if store else 'secret'}_URL".upper(), url[0])
            lifted.add(name)
            return unset(name)

        def lift_secret(_: str, value: str) -> str:
            name = self._add("COMMAND_SECRET", value)
            self._secret_names.add(name)
            lifted.add(name)
            return unset(name)

        def refer(found: re.Match[str]) -> str:
            if found[1] in lifted:
                return f"$({found[1]})"
            if self._project.holds_a_secret(found[0]):
                return f"$({self._add(found[1], found[0])})"
            return found[0]

        words = with_secrets_replaced([URL.sub(lift_url, word) for word in words], lift_secret)
        return [UNSET.sub(refer, literal(word)) for word in words]

    def check(self, command: list[str]) -> list[str]:
        """Return a probe's command. Kubernetes fills no secret into one, so a shell has to."""
        if not self._is_secret(" ".join(command)):
            return command
        name = self._add("HEALTH_CHECK", shlex.join(map(self._project.revealed, command)))
        self._secret_names.add(name)
        return ["sh", "-c", f'eval "${name}"']

    def env(self, draft: Draft, workload: str, renamed: Callable[[str, str], str]) -> Args:
        """Return the workload's `env`, and keep its secrets."""
        revealed = {
            name: renamed(self._project.revealed(text), name) for name, text in self._texts.items()
        }
        sources: Args = {}
        for store in self._stores:
            own = store.sources(revealed)
            forms = " ".join(source.get("value", "url") for source in own.values())
            if own and not re.search("password|url", forms):
                draft.notes.append(
                    f"{workload}: {store.name} now takes a password, and no variable gives it "
                    f"one. Add one: {{connection: {store.connection()}, value: password}}"
                )
            sources = own | sources
        return {
            name: sources.get(name) or self._plain_or_secret(draft, workload, name, value)
            for name, value in revealed.items()
        }

    def _is_secret(self, text: str) -> bool:
        return self._project.holds_a_secret(text) or holds_a_login(text)

    def _add(self, wanted: str, text: str) -> str:
        stem = wanted.replace("-", "_")
        names = chain([stem], (f"{stem}_{number}" for number in count(2)))
        name = next(each for each in names if self._texts.get(each, text) == text)
        self._texts[name] = text
        return name

    def _plain_or_secret(self, draft: Draft, workload: str, name: str, value: str) -> Any:
        is_secret = name in self._secret_names or self._is_secret(self._texts[name])
        if not (is_secret or looks_secret(name, value)):
            return literal(value)
        stored = re.sub(r"[^-.\w]", "-", f"{workload}.{name}", flags=re.ASCII)[:128]
        if UNSET.search(value):
            draft.notes.append(
                f"{workload}: {name} has no value yet. Run `stackwire secret set {stored}`"
            )
        else:
            draft.secrets[stored] = Secret(value)
        return {"secret": stored}
