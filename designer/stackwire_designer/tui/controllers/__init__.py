"""What the actions do. They change the workspace, and reach the user through a `Shell`."""
