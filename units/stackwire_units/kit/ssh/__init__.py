"""The kit's part for servers: commands over SSH, and claims on what they install."""
