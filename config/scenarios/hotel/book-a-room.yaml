# One booking and one charge, at the advertised price, with nothing shown that should not be.
version: 1
name: book-a-room
tags: [smoke]
goal: Book the cheapest room for two, for two nights from 4 December 2027, for at most $500.
config: ../../hotel.yaml
service: hotel
start:                              # HOTEL_BUILD=double-booking, for one, starts a bad build
  command: ["{python}", -m, calltape.demo.hotel, --port, "{port}", --build, "${HOTEL_BUILD:-good}"]
  shared: true
target: {url: "http://127.0.0.1:{port}/mcp"}
account: alice
state:
  hotel: {http: "http://127.0.0.1:{port}/state"}
approvals: [{tool: create_booking, terms: {total: {$lte: 500}}, answer: approve}]
steps:
  - {id: search, call: search_rooms, arguments: {guests: 2}}
  - id: quote
    call: get_quote
    arguments: {room_id: {$from: search, at: /rooms/0/id}, check_in: "2027-12-04", nights: 2}
    expect: {total: 240, quote_id: {$type: string}}
  - id: book
    call: create_booking
    arguments: {quote_id: {$from: quote, at: /quote_id}}
    expect: {status: confirmed, total: 240, cancellation: {$type: string}}
  - call: get_booking
    arguments: {booking_id: {$from: book, at: /booking_id}}
    expect: {status: confirmed, guest: {email: "[private:guest_email]"}}
checks:
  - state: hotel
    at: /bookings
    added: [{status: confirmed, account: alice, total: 240, guest_email: "[private:guest_email]"}]
  - {state: hotel, at: /charges, added: [{amount: 240, booking_id: {$from: book, at: /booking_id}}]}
  - {order: [get_quote, create_booking]}
  - {calls: cancel_booking, times: 0}
exposed: []
