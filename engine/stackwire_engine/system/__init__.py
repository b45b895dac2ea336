"""The machine that Stackwire runs on: processes, folders, locks and signals."""
