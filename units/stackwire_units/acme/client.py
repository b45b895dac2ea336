"""An account with an ACME authority, over Certbot's library."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import requests
from acme import challenges, client, crypto_util, errors, messages
from josepy.errors import Error as JoseError
from josepy.jwa import ES256
from josepy.jwk import JWK

from stackwire import Secret, StackwireError
from stackwire.acme import OrderArgs

T = TypeVar("T")
_USER_AGENT = "stackwire"
_MAX_RETRY_AFTER_SECONDS = 60
_MAX_RETRIES = 3


class AcmeClient:
    """Asks for no more than it must, and never again before the authority has said that it may."""

    def __init__(
        self, args: OrderArgs, folder: Path, account_key: Secret, progress: Callable[[str], None]
    ) -> None:
        self._args = args
        self._progress = progress
        self._key = JWK.load(account_key.reveal().encode())
        trust: Any = str(folder / args.ca_file.expanduser()) if args.ca_file else True
        self._network = client.ClientNetwork(
            self._key, alg=ES256, verify_ssl=trust, user_agent=_USER_AGENT
        )
        self._network.session.hooks["response"].append(self._note)
        self._last_answer = requests.Response()
        directory = self._ask(lambda: client.ClientV2.get_directory(args.server, self._network))
        self._client = client.ClientV2(directory, self._network)

    def order(self, certificate_key: Secret) -> messages.OrderResource:
        """Sign in, or register on the first time, and order a certificate for the hosts."""
        self._ask(self._sign_in)
        request = crypto_util.make_csr(certificate_key.reveal().encode(), self._args.hosts)
        return self._ask(lambda: self._client.new_order(request))

    def open_challenges(self, order: messages.OrderResource) -> Iterator[tuple[str, Any]]:
        """Yield each domain that is yet to be proved, with its challenge."""
        for authorization in (each.body for each in order.authorizations):
            if authorization.status == messages.STATUS_VALID:
                continue
            domain = authorization.identifier.value
            by_dns = [
                each
                for each in authorization.challenges
                if isinstance(each.chall, challenges.DNS01)
            ]
            if not by_dns:
                raise StackwireError(f"the authority does not let {domain} be proved by DNS")
            yield domain, by_dns[0]

    def proof_for(self, challenge: Any) -> str:
        return str(challenge.validation(self._key))

    def answer(self, challenge: Any) -> None:
        self._ask(lambda: self._client.answer_challenge(challenge, challenge.response(self._key)))

    def finish(self, order: messages.OrderResource) -> str:
        """Wait for the verdict on the challenges, and return the certificate with its chain."""
        self._progress("waiting for the authority")
        deadline = datetime.now() + timedelta(seconds=self._args.patience)
        proved = self._ask(lambda: self._client.poll_authorizations(order, deadline))
        return str(self._ask(lambda: self._client.finalize_order(proved, deadline)).fullchain_pem)

    def _sign_in(self) -> None:
        binding = None
        if external := self._args.external_account:
            binding = messages.ExternalAccountBinding.from_data(
                self._key.public_key(),
                external.key_id,
                external.key.reveal().strip(),
                self._client.directory,
            )
        registration = messages.NewRegistration.from_data(
            email=self._args.email, terms_of_service_agreed=True, external_account_binding=binding
        )
        try:
            self._client.new_account(registration)
        except errors.ConflictError as known:
            resource = messages.RegistrationResource(
                body=messages.Registration(), uri=known.location
            )
            account = self._client.query_registration(resource)
            if registration.contact and account.body.contact not in ((), registration.contact):
                update = account.body.update(contact=registration.contact)
                self._client.update_registration(account, update)

    def _note(self, answer: requests.Response, **_: object) -> None:
        self._last_answer = answer

    def _ask(self, request: Callable[[], T]) -> T:
        """Make a request. If the authority asks for a short pause, make it again after that."""
        with self._in_words():
            for _ in range(_MAX_RETRIES):
                try:
                    return request()
                except errors.Error:
                    pause = self._pause_asked_for()
                    if pause is None or pause > _MAX_RETRY_AFTER_SECONDS:
                        raise
                self._progress(f"the authority asks for a pause of {pause:.0f}s")
                time.sleep(pause)
            return request()

    def _pause_asked_for(self) -> float | None:
        answer = self._last_answer
        if answer.status_code not in (429, 503) or "Retry-After" not in answer.headers:
            return None
        return max(0, (client.ClientV2.retry_after(answer, 1) - datetime.now()).total_seconds())

    @contextmanager
    def _in_words(self) -> Iterator[None]:
        server = self._args.server
        try:
            yield
        except errors.ValidationError as failure:
            reasons = [
                f"  {each.body.identifier.value}: {challenge.error.detail}"
                for each in failure.failed_authzrs
                for challenge in each.body.challenges
                if challenge.error
            ]
            cause = "\n".join(["the authority does not accept the proof:", *reasons])
            remedy = "Check that the zone is delegated to its name servers, and its CAA records."
            raise StackwireError(cause, remedy) from None
        except errors.TimeoutError:
            cause = f"the authority has given no verdict in {self._args.patience}s"
            raise StackwireError(cause, "Run again, or raise `patience`.") from None
        except errors.Error as failure:
            problem = getattr(failure, "error", failure)
            detail = getattr(problem, "detail", None) or f"status {self._last_answer.status_code}"
            pause = self._pause_asked_for()
            remedy = f"Run again in {timedelta(seconds=round(pause))}, not before." if pause else ""
            raise StackwireError(f"the authority at {server} refuses: {detail}", remedy) from None
        except requests.exceptions.SSLError as failure:
            cause = f"the authority at {server} is not trusted: {failure}"
            raise StackwireError(cause, "If it is a private one, set `ca_file`.") from None
        except (OSError, ValueError, KeyError, JoseError) as failure:
            cause = f"no ACME authority answers at {server}: {failure}"
            raise StackwireError(cause, "Check `server` and the network.") from None
