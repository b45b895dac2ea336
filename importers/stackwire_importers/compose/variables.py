"""Converts a container's variables and commands, and moves their secrets out of the graph."""

import re
import shlex
from collections.abc import Iterable
from itertools import chain, count

from stackwire import Secret
from stackwire.values.redaction import is_secret_name
from stackwire_importers.compose import coolify
from stackwire_importers.compose.placeholders import PLACEHOLDER, placeholder
from stackwire_importers.compose.project import ComposeProject
from stackwire_importers.draft import Args, Draft
from stackwire_importers.secret_detection import (
    contains_credentials,
    is_secret_value,
    looks_secret,
    with_secrets_replaced,
)

_EXPANDED_BY_KUBERNETES = re.compile(rf"\$(?=\$|\([A-Z_][A-Z0-9_]*\)|{PLACEHOLDER.pattern})")
_HOLDS_A_NAME = re.compile("(USER|NAME|LOGIN|DB|DATABASE|SCHEMA|HOST|BUCKET)$", re.IGNORECASE)
_SHORTEST_SEARCHED_SECRET = 4


class ProjectSecrets:
    """The values of a project's secret variables, which are secret wherever else they occur."""

    def __init__(self, draft: Draft, project: ComposeProject) -> None:
        self._draft = draft
        self._generated = ""
        environments = (service.get("environment", {}) for service in project.services.values())
        variables = [pair for env in (project.variables, *environments) for pair in env.items()]
        secrets = {
            value: name
            for name, value in reversed(variables)
            if value and is_secret_value(name, value) and not PLACEHOLDER.search(value)
        }
        # A password that is also a user's name, or the word `password`, would match too much.
        names = {value for name, value in variables if _HOLDS_A_NAME.search(name)}
        self.names = {
            value: name
            for value, name in secrets.items()
            if len(value) >= _SHORTEST_SEARCHED_SECRET
            and value not in {*names, *project.services}
            and not (value.isalpha() and is_secret_name(value))
        }
        longest_first = sorted(self.names, key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def occur_in(self, text: str) -> bool:
        return contains_credentials(text) or bool(self.pattern.search(text))

    def stored(self, name: str, value: str) -> Args:
        name = re.sub(r"[^-.\w]", "-", name, flags=re.ASCII)[:128]
        self._draft.secrets[name] = Secret(value)
        return {"secret": name}

    def source_of(self, variable: str) -> Args | None:
        """Return the source of a variable that has only a placeholder, if its value is secret."""
        draft = self._draft
        if generated := coolify.generated_value(variable):
            self._generated = self._generated or draft.add_placed("generated", "k8s.secret", {})
            draft.instances[self._generated]["args"].setdefault("generated", {})[variable] = (
                generated
            )
            return {"config": self._generated, "key": variable}
        if not looks_secret(variable, None):
            return None
        draft.blockers.append(f"{variable} needs a value. Run `stackwire secret set {variable}`")
        return {"secret": variable}


class Variables:
    """One container's `env`. A secret inside a longer text becomes a variable of its own."""

    def __init__(self, secrets: ProjectSecrets, container: str, written: dict[str, str]) -> None:
        self._secrets = secrets
        self._container = container
        self._texts = dict(written)
        self._sources: Args = {}
        self._plain: dict[str, str] = {}
        for name, value in written.items():
            if whole := PLACEHOLDER.fullmatch(value):
                self._set(name, secrets.source_of(whole[1]))
            elif not PLACEHOLDER.search(value) and (
                is_secret_value(name, value) or value in secrets.names
            ):
                self._set(name, secrets.stored(f"{container}.{name}", value))
        for name in [name for name in written if name not in self._sources]:
            [self._plain[name]] = self.command([written[name]])

    @property
    def env(self) -> Args:
        """The `env` arg. Kubernetes expands `$(NAME)` only if the variable comes earlier."""
        return self._sources | self._plain

    def command(self, words: Iterable[str]) -> list[str]:
        """Return the words with `$(NAME)` in place of each secret."""

        def refer(found: re.Match[str]) -> str:
            if found[1] in self._sources:
                return f"$({found[1]})"
            source = self._secrets.source_of(found[1])
            return f"$({self._add(found[1], found[0], source)})" if source else found[0]

        def lift_known(found: re.Match[str]) -> str:
            return found[0] if found[1] else self._lift("", found[0])

        known = re.compile(f"{PLACEHOLDER.pattern}|{self._secrets.pattern.pattern}")
        lifted = (
            known.sub(lift_known, word) for word in with_secrets_replaced([*words], self._lift)
        )
        return [PLACEHOLDER.sub(refer, _EXPANDED_BY_KUBERNETES.sub("$$", word)) for word in lifted]

    def probe_command(self, words: list[str]) -> list[str]:
        """Return a probe's command. Kubernetes expands no secret there, so a shell has to."""
        script = shlex.join(words)
        if PLACEHOLDER.search(script):
            [self._plain["HEALTH_CHECK"]] = self.command([script])
        elif self._secrets.occur_in(" ".join(words)):
            self._set(
                "HEALTH_CHECK", self._secrets.stored(f"{self._container}.HEALTH_CHECK", script)
            )
        else:
            return [_EXPANDED_BY_KUBERNETES.sub("$$", word) for word in words]
        return ["sh", "-c", 'eval "$HEALTH_CHECK"']

    def _lift(self, name: str, value: str) -> str:
        if PLACEHOLDER.search(value):
            return value
        # The prefix keeps the program from taking the variable for one of its settings.
        wanted = re.sub(r"\W", "_", self._secrets.names.get(value, name).strip("-"), flags=re.ASCII)
        return placeholder(self._add(f"SECRET_{wanted.upper()}", value, None))

    def _add(self, wanted: str, text: str, source: Args | None) -> str:
        """Return a variable that has this text, and add the variable if there is none."""
        if name := next((name for name in self._sources if self._texts.get(name) == text), ""):
            return name
        names = chain([wanted], (f"{wanted}_{number}" for number in count(2)))
        name = next(candidate for candidate in names if candidate not in self._texts)
        self._texts[name] = text
        self._set(name, source or self._secrets.stored(f"{self._container}.{name}", text))
        return name

    def _set(self, name: str, source: Args | None) -> None:
        if source:
            self._sources[name] = source
