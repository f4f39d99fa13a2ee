# Faults that span a session's turns, on both sides of each threshold.
rules:
  agents:
    defaults:
      model: {primary: a/big, fallbacks: [b/small]}

tests:
  # ---- stickyFallback ----
  - name: 2 turns on the fallback are not sticky, however long they last
    timeline:
      - &fell_back
        type: group
        steps:
          - &a_limited {type: attempt, model: a/big, outcome: failed, errorClass: rate_limit}
          - &b_answers {type: attempt, model: b/small, outcome: ok}
          - &answered {type: turn_end, outcome: ok, after: 0s}
      - &stays {type: group, times: 2, after: 1h, steps: [{<<: *b_answers, after: 0s}, *answered]}
    expect: &nothing {incidents: [], directives: []}

  - name: 3 turns in just under 10 minutes are not
    timeline: [*fell_back, {<<: *stays, times: 3, after: 4m59s}]
    expect: *nothing

  - name: 3 turns over 10 minutes are, and are only reported
    timeline: [*fell_back, {<<: *stays, times: 3, after: 5m}]
    expect:
      incidents: [{kind: sticky_fallback}]
      directives: []

  - name: an agent whose fallbacks last one turn is unpinned
    rules: {agents: {defaults: {model: {fallbackPersistence: turn}}}}
    timeline: [*fell_back, {<<: *stays, times: 3, after: 5m}]
    expect:
      directives: [{action: unpin}]

  - name: a user's choice is not sticky
    timeline: [*fell_back, {type: switch, from: a/big, to: b/small, source: user}, {<<: *stays, times: 5}]
    expect: *nothing

  - name: a third turn on the fallback just inside the window counts
    timeline: [*fell_back, *stays, {<<: *stays, times: 1, after: 47h59m}]
    expect:
      incidents: [{kind: sticky_fallback}]

  - name: a third turn on the fallback just outside the window does not
    timeline: [*fell_back, *stays, {<<: *stays, times: 1, after: 48h1m}]
    expect: *nothing

  # ---- cooldownLockout ----
  - name: 2 turns that skip every candidate are no lockout
    timeline:
      - &locked_out
        type: group
        times: 2
        steps:
          - {type: attempt, model: a/big, outcome: skipped, errorClass: rate_limit}
          - {type: attempt, model: b/small, outcome: skipped, errorClass: rate_limit}
          - &failed {type: turn_end, outcome: failed}
    expect: *nothing

  - name: 3 are
    timeline: [{<<: *locked_out, times: 3}]
    expect:
      incidents: [{kind: cooldown_lockout}]
      directives: []

  - name: skips during a stated wait are none
    timeline:
      - &asks_to_wait {type: attempt, model: a/big, outcome: failed, error: {status: 429, headers: {retry-after: "600"}}}
      - *failed
      - {<<: *locked_out, times: 5}
    expect: *nothing

  - name: a third skipped turn just inside the window counts
    timeline: [*locked_out, {<<: *locked_out, times: 1, after: 47h59m}]
    expect:
      incidents: [{kind: cooldown_lockout}]

  - name: a third skipped turn just outside the window does not
    timeline: [*locked_out, {<<: *locked_out, times: 1, after: 48h1m}]
    expect: *nothing

  # ---- repeatedFailure ----
  - name: 4 failed turns are no repeated failure
    timeline:
      - &too_long
        type: group
        times: 4
        after: 5m
        steps: [{type: attempt, model: a/big, outcome: failed, errorClass: context_overflow}, *failed]
    expect: *nothing

  - name: 5 are
    timeline: [{<<: *too_long, times: 5}]
    expect:
      incidents: [{kind: repeated_failure, errorClass: context_overflow}]
      directives: []

  - name: a success between starts the count again
    timeline: [*too_long, {type: attempt, model: a/big, outcome: ok}, *answered, *too_long]
    expect: *nothing

  - name: a fifth failed turn just inside the window counts
    timeline: [*too_long, {<<: *too_long, times: 1, after: 47h59m}]
    expect:
      incidents: [{kind: repeated_failure}]

  - name: a fifth failed turn just outside the window does not
    timeline: [*too_long, {<<: *too_long, times: 1, after: 48h1m}]
    expect: *nothing

  # ---- waitIgnored ----
  - name: 2 calls before a stated wait ends are no incident
    timeline: [*asks_to_wait, {<<: *a_limited, times: 2, after: 10s}]
    expect: *nothing

  - name: 3 are
    timeline: [*asks_to_wait, {<<: *a_limited, times: 3, after: 10s}]
    expect:
      incidents: [{kind: wait_ignored}]
      directives: []

  - name: a third call just before the wait ends counts
    timeline: [*asks_to_wait, {<<: *a_limited, times: 2, after: 1m}, {<<: *a_limited, after: 7m59s}]
    expect:
      incidents: [{kind: wait_ignored}]

  - name: a third call when the wait has ended does not
    timeline: [*asks_to_wait, {<<: *a_limited, times: 2, after: 1m}, {<<: *a_limited, after: 8m}]
    expect: *nothing

  - name: calls that were in flight do not count
    timeline: [*asks_to_wait, {<<: *a_limited, times: 5, durationMs: 30000}]
    expect: *nothing

  - name: an ignored wait is still open after just under an hour of silence
    timeline: [*asks_to_wait, &too_early {<<: *a_limited, times: 3, after: 10s}, {type: wait, after: 59m59s}]
    expect:
      incidents: [{kind: wait_ignored, state: open}]

  - name: and has ended after an hour
    timeline: [*asks_to_wait, *too_early, {type: wait, after: 1h}]
    expect:
      incidents: [{kind: wait_ignored, state: ended}]

  # ---- blockFor ----
  - name: a block lasts 10 minutes
    rules: {detectors: {repeatedFailure: {mode: act}}}
    timeline: [{<<: *too_long, times: 5}]
    expect:
      directives: [{action: block, blockMs: 600000}]
