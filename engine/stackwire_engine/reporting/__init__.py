"""The input and output types of commands: options, events, results, run history and errors."""
