# Each has id and secret, and may have description, expiration and groups.
tokens: []
