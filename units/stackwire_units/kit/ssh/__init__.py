"""The toolkit for servers that are managed over SSH."""
