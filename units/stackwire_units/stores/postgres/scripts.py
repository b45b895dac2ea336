"""Pieces of shell script that a restore, a move and a major upgrade share."""

PSQL = "psql -Xq --set=ON_ERROR_STOP=on > /dev/null"
# An extension fills its own tables, and another version of the extension may add other rows.
USER_TABLES = """relkind = 'r' AND relpersistence <> 't'
  AND nspname NOT IN ('pg_catalog', 'information_schema')
  AND c.oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')"""


def count_rows(condition: str = "true") -> str:
    """Return a script that prints `TABLE|ROWS` for the tables that meet an SQL condition."""
    return rf"""psql -XAtq --set=ON_ERROR_STOP=on <<'SQL'
SET search_path = pg_catalog;
SET row_security = off;
SELECT format('SELECT %L, count(*) FROM ONLY %1$s', format('%I.%I', nspname, relname))
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE {USER_TABLES} AND {condition}
ORDER BY 1 \gexec
SQL
"""


def without_line(start: str, *, until: str) -> str:
    """Return a filter that drops a line near the top of a stream, and reads no further itself."""
    return f"""{{
  while IFS= read -r line; do
    case $line in '{start}'*) ;; *) printf '%s\\n' "$line" ;; esac
    case $line in '{until}'*) break ;; esac
  done
  cat
}}"""
