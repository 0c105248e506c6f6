"""The `owr` command."""
