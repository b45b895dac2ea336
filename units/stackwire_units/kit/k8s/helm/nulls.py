"""Applies null Helm values, which older versions of the Pulumi provider drop.

The provider gets the other values, and a copy of the chart with one more template. That template
renders first, and does to `.Values` what Helm does with a null. The copy has no schema: Helm would
check the values without their nulls, and `helm template` has already checked the real values.
"""

import io
import json
import tarfile
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

from stackwire.kit.charts import ValuePath

# Helm renders the template with the deepest path first.
_TEMPLATE_PATH = f"templates/{'stackwire/' * 20}nulls.yaml"
_TEMPLATE = """
{{- define "stackwire.null" }}
  {{- $parent := .chart.Values }}
  {{- range initial .path }}
    {{- $parent = index $parent (ternary . (int .) (kindIs "string" .)) }}
  {{- end }}
  {{- if hasKey $parent (last .path) }}{{ $_ := unset $parent (last .path) }}
  {{- else }}{{ $_ := set $parent (last .path) nil }}
  {{- end }}
  {{- if and (eq (first .path) "global") (rest .path) }}
    {{- range .chart.Subcharts }}
      {{- include "stackwire.null" (dict "chart" . "path" $.path) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range b64dec "PATHS" | fromJsonArray }}
  {{- include "stackwire.null" (dict "chart" $ "path" .) }}
{{- end }}
"""


def write_chart_with_nulls(archive: Path, paths: Sequence[ValuePath], target: Path) -> None:
    """Copy a chart's archive to `target`, and add the template that sets `paths` to null."""
    text = _TEMPLATE.replace("PATHS", b64encode(json.dumps(paths).encode()).decode()).encode()
    with tarfile.open(archive) as original, tarfile.open(target, "w:gz") as copy:
        for member in original:
            if not member.name.endswith("/values.schema.json"):
                copy.addfile(member, original.extractfile(member) if member.isfile() else None)
        added = tarfile.TarInfo(f"{member.name.partition('/')[0]}/{_TEMPLATE_PATH}")
        added.size = len(text)
        copy.addfile(added, io.BytesIO(text))
