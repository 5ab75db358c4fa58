"""The engine, the HTTP API, the job queue and the `same` command."""
