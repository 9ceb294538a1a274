"""What a GPU and its links report about themselves."""
