"""Make the generated parts of the manual."""
