"""PowerShell, cmd and Windows paths, read into the same actions as a POSIX shell."""
