"""The implementations of the designer's actions.

A controller changes the `Workspace`, and shows dialogs and messages through the `Host` protocol.
"""
