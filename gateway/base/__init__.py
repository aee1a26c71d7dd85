"""What every layer needs: the home folder, errors for people, and reading the files that people write."""
