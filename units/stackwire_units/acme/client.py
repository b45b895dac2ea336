"""An ACME client, built on Certbot's `acme` library."""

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
    """Orders a certificate from an ACME certificate authority, and honours `Retry-After`."""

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
        self._network.session.hooks["response"].append(self._remember_response)
        self._last_response = requests.Response()
        directory = self._request(lambda: client.ClientV2.get_directory(args.server, self._network))
        self._client = client.ClientV2(directory, self._network)

    def order(self, certificate_key: Secret) -> messages.OrderResource:
        """Sign in to the ACME account, registering it if needed, and order a certificate."""
        self._request(self._sign_in)
        request = crypto_util.make_csr(certificate_key.reveal().encode(), self._args.hosts)
        return self._request(lambda: self._client.new_order(request))

    def open_challenges(self, order: messages.OrderResource) -> Iterator[tuple[str, Any]]:
        """Yield each domain that is not validated yet, with its DNS-01 challenge."""
        for authorization in (resource.body for resource in order.authorizations):
            if authorization.status == messages.STATUS_VALID:
                continue
            domain = authorization.identifier.value
            by_dns = [
                challenge
                for challenge in authorization.challenges
                if isinstance(challenge.chall, challenges.DNS01)
            ]
            if not by_dns:
                raise StackwireError(
                    f"the certificate authority offers no DNS-01 challenge for {domain}",
                    "Set `server` to an authority that supports DNS-01.",
                )
            yield domain, by_dns[0]

    def proof_for(self, challenge: Any) -> str:
        return str(challenge.validation(self._key))

    def answer(self, challenge: Any) -> None:
        self._request(
            lambda: self._client.answer_challenge(challenge, challenge.response(self._key))
        )

    def finish(self, order: messages.OrderResource) -> str:
        """Wait until the CA has validated the challenges, and return the certificate chain in
        PEM.
        """
        self._progress("waiting for the certificate authority")
        deadline = datetime.now() + timedelta(seconds=self._args.patience)
        proved = self._request(lambda: self._client.poll_authorizations(order, deadline))
        return str(
            self._request(lambda: self._client.finalize_order(proved, deadline)).fullchain_pem
        )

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

    def _remember_response(self, response: requests.Response, **_: object) -> None:
        self._last_response = response

    def _request(self, request: Callable[[], T]) -> T:
        """Send a request, and retry it if the CA responds with a short `Retry-After`."""
        with self._translated_errors():
            for _ in range(_MAX_RETRIES):
                try:
                    return request()
                except errors.Error:
                    pause = self._retry_after()
                    if pause is None or pause > _MAX_RETRY_AFTER_SECONDS:
                        raise
                self._progress(f"the certificate authority asks to retry in {pause:.0f}s")
                time.sleep(pause)
            return request()

    def _retry_after(self) -> float | None:
        response = self._last_response
        if response.status_code not in (429, 503) or "Retry-After" not in response.headers:
            return None
        return max(0, (client.ClientV2.retry_after(response, 1) - datetime.now()).total_seconds())

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        server = self._args.server
        try:
            yield
        except errors.ValidationError as error:
            reasons = [
                f"  {authorization.body.identifier.value}: {challenge.error.detail}"
                for authorization in error.failed_authzrs
                for challenge in authorization.body.challenges
                if challenge.error
            ]
            cause = "\n".join(["the certificate authority rejected the DNS challenge:", *reasons])
            remedy = (
                "Check that the zone is delegated to its name servers, and that its CAA records "
                "allow this authority."
            )
            raise StackwireError(cause, remedy) from None
        except errors.TimeoutError:
            cause = (
                f"the certificate authority did not finish the order within {self._args.patience}s"
            )
            raise StackwireError(cause, "Run again, or raise `patience`.") from None
        except errors.Error as error:
            problem = getattr(error, "error", error)
            detail = getattr(problem, "detail", None) or f"status {self._last_response.status_code}"
            pause = self._retry_after()
            remedy = f"Wait {timedelta(seconds=round(pause))}, then run again." if pause else ""
            cause = f"the certificate authority at {server} rejected the request: {detail}"
            raise StackwireError(cause, remedy) from None
        except requests.exceptions.SSLError as error:
            cause = f"the TLS certificate of the ACME server {server} is not trusted: {error}"
            raise StackwireError(cause, "If the server uses a private CA, set `ca_file`.") from None
        except (OSError, ValueError, KeyError, JoseError) as error:
            cause = f"no ACME server responds at {server}: {error}"
            raise StackwireError(cause, "Check `server` and the network.") from None
