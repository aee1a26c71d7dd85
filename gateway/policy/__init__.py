"""Policy files and their verdicts. No I/O but loading."""
