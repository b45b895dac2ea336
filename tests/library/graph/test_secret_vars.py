"""A var is never a secret."""

import pytest

from stackwire import GraphError
from tests.support.project import note

SECRETS = (
    "dbpass token db_password apiKey SMTP_PW github-token client_secret secret_key_base pgpassword"
)
OTHERS = """token_ttl password_length tls_secret secret_name existing_secret image_pull_secret
    bypass max_tokens use_token sort_key public_key password_file"""


@pytest.mark.parametrize("name", SECRETS.split())
def test_a_var_that_is_named_like_a_secret_is_refused(graph_of, name):
    with pytest.raises(GraphError, match=f"vars.{name}: .* secret"):
        graph_of(f"vars: {{{name}: null}}\ninstances: {{}}")


@pytest.mark.parametrize("name", OTHERS.split())
def test_a_var_about_a_secret_passes(graph_of, name):
    graph_of(f"vars: {{{name}: null}}\ninstances: {{}}", vars={name: "text"})


def test_a_var_that_only_refers_to_a_secret_passes(graph_of):
    text = """
    vars: {db_secret: one, password: {secret: two}, basic_auth_password: false}
    instances:
      a: {unit: test.password, args: {given: {secret: "${{ vars.db_secret }}"}}}
      b: {unit: test.password, args: {given: "${{ vars.password }}"}}
    """
    assert graph_of(text).instances["b"].args.given.source.name == "two"
    with pytest.raises(GraphError, match=r"vars\.password"):
        graph_of(text, vars={"password": "hunter2"})


def test_no_command_takes_such_a_var_and_each_shows_the_way(project):
    project.write(
        {"format": 2, "vars": {"db-password": None}}, a=note(text="${{ vars.db-password }}")
    )
    assert "{env: DB_PASSWORD}" in project("check", status=2).err
    refused = project.run("--var=db-password=hunter2", status=2)
    assert "hunter2" not in refused.out + refused.err
    assert not (project.folder / ".stackwire").exists()
