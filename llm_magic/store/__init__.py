"""The ledger, stored replies, image artifacts and learned facts, in SQLite."""
