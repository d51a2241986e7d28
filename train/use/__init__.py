"""What the `histocaps` command does outside the DVC stages."""
