from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from stackwire_designer.markdown import MAX_BYTES, plan_in_markdown
from stackwire_engine import DataLoss, FieldChange, ObjectChange, Outcome, Step

PIECES = [
    "`",
    "```",
    "\n",
    "\r",
    "<img>",
    "</details>",
    "@team",
    "[a](b)",
    "*",
    "|",
    "#",
    " ",
    "\\",
    "~~~",
]


def plan_with(text, count=1, name="web"):
    change = ObjectChange(text, "update", (FieldChange(text, text, text),) * 20)
    steps = {
        f"{name}-{index}": Step(
            f"{name}-{index}", "u", "update", "planned", text, (change,), (text,)
        )
        for index in range(count)
    }
    loss = ObjectChange("PersistentVolumeClaim a/data", "replace", holds_data=True)
    steps["db"] = Step("db", "u", "update", "planned", "moved", (loss,))
    lost = DataLoss("db", loss.object, "replace", f"--allow-data-loss db {text}", False)
    return Outcome("shop", "prod", steps, objections=(text,), data_loss=(lost,))


def outside_code(markdown):
    """Return all that a renderer would take for markup or prose."""
    tokens = [it for each in MarkdownIt().parse(markdown) for it in each.children or [each]]
    return [(it.type, "" if it.type in ("code_inline", "fence") else it.content) for it in tokens]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_no_text_leaves_its_span_or_its_block(text):
    assert outside_code(plan_in_markdown(plan_with(text))) == outside_code(
        plan_in_markdown(plan_with("x"))
    )


def test_a_large_plan_is_cut_and_keeps_its_totals_and_its_losses_on_top():
    markdown = plan_in_markdown(plan_with("ü" * 90, count=100))
    assert MAX_BYTES * 0.7 < len(markdown.encode()) <= MAX_BYTES
    assert [line for line in markdown.splitlines() if line][:4] == [
        "### `shop` in `prod`: 101 to update",
        "**Data would be lost (1)**",
        "- `db`: `PersistentVolumeClaim a/data` is replaced (needs consent)",
        "To allow it:",
    ]
    assert markdown.count("<details>") == markdown.count("</details>") > 0
    assert "**Cut to fit:**" in markdown
