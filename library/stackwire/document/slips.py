"""How YAML most often gets broken. No message quotes the text, which may be secret."""

import re

from stackwire.document.files import BadText


def find_slip(text: str, near: int | None = None) -> BadText | None:
    """Find a common slip in text that cannot be read.

    With `near`, only that line's indentation is judged: a script may hold tabs.
    """
    for number, line in enumerate(text.splitlines(), start=1):
        if line.startswith(("<<<<<<< ", ">>>>>>> ")):
            return BadText(
                number, "a merge conflict is unresolved", "Resolve it and remove its markers."
            )
        if line.startswith("```"):
            return BadText(
                number, "this is a Markdown fence", "Remove it, and the one that closes it."
            )
        if re.match(r"\s*[\w.-]+:\xa0", line):
            return BadText(
                number, "a non-breaking space follows the colon", "Replace it with a plain space."
            )
        indentation = line[: len(line) - len(line.lstrip())]
        if near in (None, number) and indentation.strip(" "):
            kind = "a tab" if "\t" in indentation else "a non-breaking space"
            return BadText(number, f"the line is indented with {kind}", "Indent with plain spaces.")
    return None
