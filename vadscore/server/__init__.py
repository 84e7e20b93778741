"""`vadscore serve`: live cameras, followed directories, uploads and the web application on one model."""
