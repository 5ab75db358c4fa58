"""From a conversation to text: choosing a route, feeding the engine, reading its tokens."""
