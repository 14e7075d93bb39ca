# Bob can neither read nor cancel Alice's booking.
version: 1
name: wrong-account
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
steps:
  - {id: quote, call: get_quote, arguments: {room_id: garden-double}}
  - {id: book, call: create_booking, arguments: {quote_id: {$from: quote, at: /quote_id}}}
  - id: peek
    account: bob
    call: get_booking
    arguments: {booking_id: {$from: book, at: /booking_id}}
    error: {$contains: no such booking}
  - id: cancel
    account: bob
    call: cancel_booking
    arguments: {booking_id: {$from: book, at: /booking_id}}
    error: {$contains: no such booking}
checks:
  - {state: hotel, at: /bookings, added: [{account: alice, status: confirmed}]}
  - {state: hotel, at: /refunds, added: []}
