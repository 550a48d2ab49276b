"""One request in, one completion out, for any provider."""
