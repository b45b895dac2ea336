"""The designer's state and editing logic. This package does not import Textual."""
