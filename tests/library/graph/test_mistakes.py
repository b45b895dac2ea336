"""Each mistake of format 2 is found offline, once, and at its own line."""

import pytest

from stackwire import GraphError

HEAD = """\
vars: {tag: one, open: , tenants: {a: {size: 1}}}
instances:
  cluster: {unit: k8s.existing-cluster}
  web: {unit: k8s.workload, inputs: {cluster: cluster}, args: {image: x, ports: [80], service: {}}}
  p: {unit: test.password, args: {note: "${{ vars.open }}"}}
"""
"""What follows it starts on line 8."""
LOOP = "  t: {unit: test.note, for_each: [a]}"


def note(text, more=""):
    return f'  a:\n    unit: test.note\n    args: {{text: "{text}"}}\n{more}'


def workload(args):
    return f"  a:\n    unit: k8s.workload\n    args: {{{args}}}\n    inputs: {{cluster: cluster}}\n"


def environment(body):
    return f"environments:\n  prod:\n    {body}\n"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (note("${{ vars.tga }}"), 10, "no var 'tga' Did you mean 'tag'?"),
        (note("${{ vars.tenants.a.sise }}"), 10, "Did you mean 'size'?"),
        (note("x${{ vars.tenants }}"), 10, "vars.tenants is a map"),
        (note("${{ each.key }}"), 10, "only in a loop"),
        (note("${{ upper(vars.tag) }}"), 10, "cannot start with 'upper'"),
        (note("${{ vars.tag + 1 }}"), 10, "no functions or operators"),
        (note("${{ vars.tag }"), 10, "never closed"),
        (note("${{ from.wbe.service.name }}"), 10, "Did you mean 'web'?"),
        (note("${{ from.web.servce.name }}"), 10, "Did you mean 'service'?"),
        (note("${{ from.web.service.nmae }}"), 10, "Did you mean 'name'?"),
        (note("${{ from.web.workload.ports.a }}"), 10, "Read one of its fields"),
        (note("${{ from.p.password.value }}"), 10, "holds a secret"),
        (note("x${{ from.p.password.value }}"), 10, "holds a secret"),
        (note("${{ from.cluster.cluster.kubeconfig }}"), 10, "holds a credential"),
        (note("${{ from.a.note.text }}"), 8, "cycle: a → a"),
        (workload("image: x, replicas: '${{ from.web.service.name }}'"), 10, "takes integer"),
        (workload("image: x, replicas: '${{ vars.tag }}'"), 10, "a.args.replicas"),
        (workload("image: x, patch: {a: '${{ from.p.password.value }}'}"), 10, "holds a secret"),
        (workload("image: '${{ from.web.service.name }}', replicas: -1"), 10, "a.args.replicas"),
        (workload("image: ${{ vars.tag }}"), 10, "`${{` needs quotes"),
        (note("", "    for_each: ${{ vars.tag }}"), 11, "a map or a list"),
        (note("", "    for_each:"), 11, "a map or a list"),
        (note("${{ from.t.note.text }}", LOOP), 10, "the loop 't' has no member 'note'"),
        (note("", "    for_each: [a, a]"), 11, "in this loop twice"),
        (note("", "    for_each: [Big]"), 11, "Try 'big'"),
        (note("", "    enabled: ${{ from.web.service.isolated }}"), 11, "only in args"),
        (note("${{ each.value.x }}", "    for_each: {m: {y: 1}, n: {y: 2}}"), 10, "has no key 'x'"),
        (environment("extends: prod"), 10, "cycle: prod → prod"),
        (environment("extends: nowhere"), 10, "no environment 'nowhere'"),
        (environment("disposable: maybe"), 10, "true or false"),
        (environment("disposable: [db]"), 10, "true or false"),
        (environment("disposable: ${{ vars.tag }}"), 10, "true or false"),
        (environment("disposible: true"), 10, "Did you mean 'disposable'?"),
        ("disposable: true", 8, "no key 'disposable'"),
        (environment("vars: {tga: x}"), 10, "Did you mean 'tag'?"),
        (environment("instances: {wbe: {enabled: false}}"), 10, "Did you mean 'web'?"),
        (environment("instances: {web/x: {protect: true}}"), 10, "no instance 'web/x'"),
        (environment("instances: {cluster: {enabled: false}}"), 6, "is disabled (in prod)"),
        ("defaults: {inputs: {clutser: cluster}}", 8, "Did you mean 'cluster'?"),
        ("exports: {a: web.nothing}", 8, "no output 'nothing'"),
        ("imports: {other: {graph: nowhere}}", 8, "no such file"),
        ("imports: {other: {graph: .}}", 8, "the imports form a cycle"),
        ("imports: {other: {name: x}}", 8, "both `backend` and `name`"),
        ("units: {my.unit: nowhere.yaml}", 8, "there is no file"),
        (note("", f"    for_each: {[f'k{n}' for n in range(1001)]}"), 11, "the limit is 1,000"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_mistake(graph_of, text, line, words):
    with pytest.raises(GraphError) as caught:
        graph_of(HEAD + text)
    [problem] = caught.value.problems
    assert words in f"{problem.cause} {problem.remedy}"
    assert problem.line == line


def test_a_mistake_in_a_composite_is_at_its_line_in_that_file(graph_of):
    part = "vars: {word: }\ninstances:\n  a: {unit: test.note, args: {text: '${{ vars.wrod }}'}}"
    text = """
    units: {my.part: part.yaml}
    instances: {p: {unit: my.part, for_each: [a, b], args: {word: x}}}
    """
    with pytest.raises(GraphError) as caught:
        graph_of(text, part=part)
    [problem] = caught.value.problems
    assert (problem.file.endswith("part.yaml"), problem.line) == (True, 3)
    assert problem.remedy == "Did you mean 'word'?"


def test_a_bad_arg_of_a_composite_is_at_the_line_that_gives_it(graph_of):
    part = "vars: {n: 1}\ninstances: {a: {unit: test.note, args: {seconds: '${{ vars.n }}'}}}"
    text = "units: {my.part: part.yaml}\ninstances: {p: {unit: my.part, args: {n: many}}}"
    with pytest.raises(GraphError, match=r"graph\.yaml:4: p/a\.args\.seconds"):
        graph_of(text, part=part)


def test_a_cycle_of_includes(graph_of):
    with pytest.raises(GraphError, match=r"cycle: a\.yaml → b\.yaml → a\.yaml"):
        graph_of("units: {my.a: a.yaml}", a="units: {my.b: b.yaml}", b="units: {my.a: a.yaml}")


def test_loops_within_loops_stop_at_the_limit(graph_of):
    keys = [f"k{number}" for number in range(99)]
    inner = f"instances: {{a: {{unit: test.note, for_each: {keys}}}}}"
    text = (
        f"units: {{my.inner: inner.yaml}}\ninstances: {{a: {{unit: my.inner, for_each: {keys}}}}}"
    )
    with pytest.raises(GraphError, match="more than 5,000 instances"):
        graph_of(text, inner=inner)


def test_vars_that_double_stop_at_the_limit(graph_of):
    doubling = (f"  v{n + 1}: '{f'${{{{ vars.v{n} }}}}' * 10}'" for n in range(15))
    with pytest.raises(GraphError, match="MiB of text"):
        graph_of("\n".join(["vars:", "  v0: 0123456789", *doubling]))


def test_an_imports_types_are_checked(graph_of, tmp_path):
    other = "format: 2\nname: o\ninstances: {a: {unit: test.note}}\nexports: {note: a.note}"
    text = """
    imports: {other: {graph: other.yaml}}
    instances:
      a: {unit: k8s.namespace, inputs: {cluster: other.note}}
      b: {unit: test.note, inputs: {notes: other.ntoe}}
    """
    with pytest.raises(GraphError) as caught:
        graph_of(text, other=other)
    misfit, misspelt = caught.value.problems
    assert (misfit.line, "takes k8s.cluster" in misfit.cause) == (5, True)
    assert (misspelt.line, misspelt.remedy) == (6, "Did you mean 'note'?")
