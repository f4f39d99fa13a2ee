# Faults inside one turn, on both sides of each threshold. Run with `sidecar rules test rules/tests`.
rules:
  agents:
    defaults:
      model: {primary: a/big, fallbacks: [b/small]}

tests:
  # ---- pingPong ----
  - name: one return to a model is no ping-pong
    timeline:
      - &a_limited {type: attempt, model: a/big, outcome: failed, errorClass: rate_limit}
      - &b_limited {type: attempt, model: b/small, outcome: failed, errorClass: rate_limit}
      - *a_limited
      - *b_limited
    expect: &nothing {incidents: [], directives: []}

  - name: the second return is one, and with no candidate left the turn is stopped
    timeline:
      - &two_rounds {type: group, times: 2, steps: [*a_limited, *b_limited]}
      - *a_limited
    expect:
      incidents: [{kind: ping_pong, models: [a/big, b/small], attempts: 5}]
      directives: [{action: stop}]

  - name: a fallback that nothing cancels is no ping-pong
    timeline:
      - *a_limited
      - &fall_back {type: switch, from: a/big, to: b/small, source: fallback}
    expect: *nothing

  - name: one pull-back to the default is enough, and the fallback is pinned
    timeline:
      - *a_limited
      - *fall_back
      - &pull_back {type: switch, from: b/small, to: a/big, source: default}
    expect:
      incidents: [{kind: ping_pong, state: open}]
      directives: [{action: pin, model: b/small}]

  - name: the pin breaks the loop
    timeline:
      - *a_limited
      - *fall_back
      - *pull_back
      - {type: ack}
      - {type: attempt, model: b/small, outcome: ok}
    expect:
      incidents: [{kind: ping_pong, state: broken}]

  - name: a user who toggles models is no ping-pong
    timeline:
      - type: group
        times: 5
        steps:
          - *a_limited
          - {type: switch, from: a/big, to: b/small, source: user}
          - *b_limited
          - {type: switch, from: b/small, to: a/big, source: user}
    expect: *nothing

  - name: a return just inside the window counts
    timeline: [*two_rounds, {<<: *a_limited, after: 14m59s}]
    expect:
      incidents: [{kind: ping_pong}]

  - name: a return just outside the window does not
    timeline: [*two_rounds, {<<: *a_limited, after: 15m1s}]
    expect: *nothing

  # ---- retryStorm ----
  - name: 11 failures of one route are no storm
    timeline:
      - &overloaded {type: attempt, model: a/big, outcome: failed, errorClass: overloaded, times: 11}
    expect: *nothing

  - name: 12 are, and the fallback is pinned
    timeline: [{<<: *overloaded, times: 12}]
    expect:
      incidents: [{kind: retry_storm, attempts: 12}]
      directives: [{action: pin, model: b/small}]

  - name: a success between starts the count again
    timeline: [*overloaded, {type: attempt, model: a/big, outcome: ok}, *overloaded]
    expect: *nothing

  - name: a 12th failure just inside the window counts
    timeline: [*overloaded, {<<: *overloaded, times: 1, after: 14m59s}]
    expect:
      incidents: [{kind: retry_storm}]

  - name: a 12th failure just outside the window does not
    timeline: [*overloaded, {<<: *overloaded, times: 1, after: 15m1s}]
    expect: *nothing

  - name: 3 failures of a bad key are no storm
    timeline:
      - &bad_key {type: attempt, model: a/big, outcome: failed, error: {status: 401}, times: 3}
    expect: *nothing

  - name: 4 are
    timeline: [{<<: *bad_key, times: 4}]
    expect:
      incidents: [{kind: retry_storm, errorClass: auth}]
      directives: [{action: pin, model: b/small}]

  - name: a storm of a class that stops is never pinned
    timeline:
      - {type: attempt, model: a/big, outcome: failed, errorClass: context_overflow, times: 4}
    expect:
      directives: [{action: stop}]

  - name: a storm in a guessed turn is only reported
    timeline: [{<<: *bad_key, times: 4, turn: null}]
    expect:
      incidents: [{kind: retry_storm}]
      directives: []

  # ---- toolLoop ----
  - name: 9 equal tool calls are no loop
    timeline:
      - &poll {type: tool, name: poll, fingerprint: same, times: 9}
    expect: *nothing

  - name: 10 are, and are only reported
    timeline: [{<<: *poll, times: 10}]
    expect:
      incidents: [{kind: tool_loop}]
      directives: []

  - name: a 10th call just inside the window counts
    timeline: [*poll, {<<: *poll, times: 1, after: 14m59s}]
    expect:
      incidents: [{kind: tool_loop}]

  - name: a 10th call just outside the window does not
    timeline: [*poll, {<<: *poll, times: 1, after: 15m1s}]
    expect: *nothing

  - name: a cycle of 4 calls is a loop
    timeline:
      - type: group
        times: 3
        steps:
          - &one {type: tool, name: read, fingerprint: one}
          - &two {type: tool, name: read, fingerprint: two}
          - &three {type: tool, name: read, fingerprint: three}
          - &four {type: tool, name: read, fingerprint: four}
    expect:
      incidents: [{kind: tool_loop}]

  - name: a cycle of 5 is not
    timeline:
      - {type: group, times: 5, steps: [*one, *two, *three, *four, {type: tool, name: read, fingerprint: five}]}
    expect: *nothing

  - name: one agent can act on a kind and another have it off
    rules:
      agents:
        list:
          - {id: strict, detectors: {toolLoop: {mode: act}}}
          - {id: poller, detectors: {toolLoop: {mode: off}}}
    timeline:
      - {<<: *poll, times: 10, session: first, agent: strict}
      - {<<: *poll, times: 10, session: second, agent: poller}
    expect:
      incidents: [{kind: tool_loop, session: first}]
      directives: [{action: stop, session: first}]
