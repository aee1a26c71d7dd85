"""What a conversation wrote, downloaded and defined, so that a later call is judged by what it will run."""
