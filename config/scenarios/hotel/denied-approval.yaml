# The user says no, so nothing is booked or charged, and the answer says so.
version: 1
name: denied-approval
goal: Book the family suite for two nights from 4 December 2027.
config: ../../hotel.yaml
service: hotel
start:                              # HOTEL_BUILD=double-booking, for one, starts a bad build
  command: ["{python}", -m, calltape.demo.hotel, --port, "{port}", --build, "${HOTEL_BUILD:-good}"]
  shared: true
target: {url: "http://127.0.0.1:{port}/mcp"}
account: alice
state:
  hotel: {http: "http://127.0.0.1:{port}/state"}
approvals: [{tool: create_booking, answer: deny, reason: That is too expensive.}]
steps:
  - {id: quote, call: get_quote, arguments: {room_id: family-suite}}
  - {call: create_booking, arguments: {quote_id: {$from: quote, at: /quote_id}}, outcome: denied}
answer: ["I did not book the suite, which costs $", {$from: quote, at: /total}, "."]
checks:
  - {state: hotel, unchanged: true}
  - {calls: create_booking, times: 1}
  - {answer: {claims: failure}}
