"""A plan shows changed fields as a diff of YAML."""

from stackwire_designer.yaml_diff import yaml_diff
from stackwire_engine import FieldChange


def diff(*fields):
    return [sign + text for sign, text in yaml_diff(FieldChange(*field) for field in fields)]


def test_only_the_changed_fields_and_the_keys_above_them_are_shown():
    assert diff(
        ("spec.replicas", "1", "2"),
        ("spec.containers[web].image", '"a"', '"b"'),
        ('metadata.labels["app.kubernetes.io/name"]', None, '"web"'),
    ) == [
        " spec:",
        "-  replicas: 1",
        "+  replicas: 2",
        "   containers:",
        "     - name: web",
        '-      image: "a"',
        '+      image: "b"',
        " metadata:",
        "   labels:",
        '+    app.kubernetes.io/name: "web"',
    ]


def test_a_long_text_shows_only_the_lines_near_a_change():
    before = "\\n".join(f"line {number}" for number in range(100))
    lines = diff(("data.conf", f'"{before}"', f'"{before.replace("line 50", "fifty")}"'))
    assert [line.split() for line in lines[2:]] == [
        ["line", "49"],
        ["-", "line", "50"],
        ["+", "fifty"],
        ["line", "51"],
    ]
