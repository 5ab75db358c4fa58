"""Serving under Ray Serve and training under Ray Train. Start with `connection.connected`."""
