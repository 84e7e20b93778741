"""URL parsing and network clients. No message or log record contains the secrets of a URL."""
