"""What is masked in a program's or a pod's output, and what is shown."""

from base64 import b64encode, encodebytes, urlsafe_b64encode
from urllib.parse import quote, quote_plus

import pytest

from stackwire import Secret
from stackwire.contract.secret import SecretSource
from stackwire.values.redaction import redact

PASSWORD = "p@ss w/örd!~?>>1"
URL = f"postgres://orders:{quote(PASSWORD, safe='')}@db.test:5432/shop?sslmode=require"


@pytest.mark.parametrize("holder", [PASSWORD, URL])
@pytest.mark.parametrize(
    "form",
    [
        PASSWORD,
        quote(PASSWORD),
        quote(PASSWORD, safe="!"),
        quote_plus(PASSWORD).lower(),
        quote(quote(PASSWORD, safe="")),
        b64encode(PASSWORD.encode()).decode(),
        urlsafe_b64encode(PASSWORD.encode()).decode().rstrip("="),
    ],
)
def test_an_encoded_password_is_masked(holder, form):
    assert redact(f"orders:{form}@db.test:5432", [Secret(holder)]) == "orders:[secret]@db.test:5432"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_password_is_masked_within_a_longer_base64_text(user):
    header = b64encode(f"{user}:{PASSWORD}\n".encode()).decode()
    assert len(redact(header, [Secret(PASSWORD)]).replace("[secret]", "")) <= 12


def test_a_long_secret_is_masked_in_wrapped_base64():
    value = "".join(map(str, range(62)))
    assert redact(encodebytes(value.encode()).decode(), [Secret(value)]) == "[secret]\n" * 2


def test_a_url_is_masked_as_a_whole_only_if_the_secret_may_be_anywhere_in_it():
    def masked(url, **source):
        return redact(url, [Secret(url, **source)])

    assert masked(URL) == "postgres://orders:[secret]@db.test:5432/shop?sslmode=require"
    assert masked("http://storage:9000") == "http://storage:9000"
    assert masked("https://hooks.test/T0/abc") == masked("redis://:x@cache") == "[secret]"
    assert masked(URL, source=SecretSource("env", "URL")) == "[secret]"
