# The fault that this project began with. In 12 hours the primary is rate-limited three times, and each provider has
# one profile. A runtime that takes its default for a user's switch cancels every fallback, and answers nobody.

lasts: 12h
chain: [anthropic/claude-opus-4-6, openai-codex/gpt-5.4]

# A session may stay on its fallback, so a new one begins before each episode.
sessions:
  - {name: morning, every: 10m}
  - {name: afternoon, every: 10m, from: 4h5m}
  - {name: evening, every: 10m, from: 8h2m}

outages:
  - model: primary
    from: 1h
    lasts: 45m
    error: &limited
      status: 429
      body: {error: {type: rate_limit_error, message: Over the account's rate limit.}}
  - {model: primary, from: 5h, lasts: 1h30m, error: *limited}
  - {model: primary, from: 9h30m, lasts: 25m, error: *limited}
