"""What would grow beyond the memory is refused at once, and what is within the limits passes."""

import pytest

HEAD = "format: 2\nname: test\n"
READ = '"${{ vars.a }}", '
LONG = "x" * 1_000_000


def loop(count, text="x"):
    items = ", ".join(f"i{number}: {{a: b}}" for number in range(count))
    return f"  a: {{unit: test.note, for_each: {{{items}}}, args: {{text: {text}}}}}\n"


@pytest.mark.parametrize(
    "text",
    [
        f"vars: {{a: &a {LONG}, b: [{'*a, ' * 5000}]}}\n",
        f"vars: {{a: &a [{LONG}], b: &b [{'*a, ' * 50}], c: [{'*b, ' * 100}]}}\n",
        f"vars: {{a: {LONG}, b: [{READ * 5000}]}}\n",
        f"instances:\n{loop(1000, LONG)}",
    ],
    ids=["aliases", "nested aliases", "vars", "a loop"],
)
def test_a_long_text_cannot_be_repeated_without_end(project, text):
    project.put("graph.yaml", HEAD + text)
    assert "64 MiB of text" in project("check", status=2).err


def test_an_inline_loop_may_have_exactly_its_limit(project):
    project.put("graph.yaml", f"{HEAD}instances:\n{loop(1000)}")
    project("check")
    project.put("graph.yaml", f"{HEAD}instances:\n{loop(1001)}")
    assert "the limit is 1,000" in project("check", status=2).err
