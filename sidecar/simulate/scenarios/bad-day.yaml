# The primary fails in a different way each hour. A new session begins before each, so none is spared by a fallback
# that it had kept.

lasts: 5h
chain: [anthropic/claude-opus-4-6, openai-codex/gpt-5.4]

sessions:
  - {name: overload, every: 10m}
  - {name: quota, every: 10m, from: 1h1m}
  - {name: hang, every: 10m, from: 2h2m}
  - {name: revoked-key, every: 10m, from: 3h3m}
  - {name: no-credit, every: 10m, from: 4h4m, steps: 2}

outages:
  - {model: primary, from: 20m, lasts: 15m, error: {status: 529, body: Overloaded}}
  - {model: primary, from: 1h15m, lasts: 30m, error: {status: 429}, statesWait: true}
  - {model: primary, from: 2h20m, lasts: 15m, errorClass: timeout, failsAfter: 1m}
  - {model: primary, from: 3h20m, lasts: 15m, error: {status: 401, body: The API key was revoked.}}
  - {model: primary, from: 4h20m, lasts: 40m, error: {status: 400, body: Your credit balance is too low.}}
