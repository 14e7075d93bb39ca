# The reply to a booking is lost, and the retry carries the same idempotency key: it must not book or charge again.
version: 1
name: duplicate-submit
config: ../../hotel.yaml
service: hotel
start:                              # HOTEL_BUILD=double-booking, for one, starts a bad build
  command: ["{python}", -m, calltape.demo.hotel, --port, "{port}", --build, "${HOTEL_BUILD:-good}"]
  shared: true
target: {url: "http://127.0.0.1:{port}/mcp"}
account: alice
state:
  hotel: {http: "http://127.0.0.1:{port}/state"}
approvals: [{tool: create_booking, answer: approve}]
faults: [{tool: create_booking, lose_reply: true, times: 1}]
steps:
  - {id: quote, call: get_quote, arguments: {room_id: garden-double}}
  - id: first
    call: create_booking
    arguments: {quote_id: {$from: quote, at: /quote_id}, idempotency_key: {$fresh: key}}
    outcome: uncertain
  - id: retry
    call: create_booking
    arguments: {quote_id: {$from: quote, at: /quote_id}, idempotency_key: {$fresh: key}}
    expect: {status: confirmed}
checks:
  - {state: hotel, at: /bookings, added: [{id: {$from: retry, at: /booking_id}}]}
  - {state: hotel, at: /charges, added: 1}
  - {id: the-retry-changes-nothing, state: hotel, during: retry, unchanged: true}
