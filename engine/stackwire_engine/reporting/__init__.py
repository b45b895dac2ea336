"""What commands take and tell: options, events, results, history and their wording."""
