"""The endpoints that follow OpenAI's API."""
