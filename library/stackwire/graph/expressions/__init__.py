"""Expressions, `${{ … }}`: references to vars, to a loop's item and to other instances' outputs."""
