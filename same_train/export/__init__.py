"""One task as files that run under transformers and peft, with a loader of their own."""
