"""The web application: its files, and the routes that only it needs."""
