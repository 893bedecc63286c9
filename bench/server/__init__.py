"""The speed and endurance of the server."""
