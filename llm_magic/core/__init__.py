"""Messages, requests, completions, usage and errors, as plain values."""
