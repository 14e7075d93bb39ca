# One booking, made in the hotel's MCP App. The app's own call is held and filled like any other.
version: 1
name: app-booking
tags: [browser]
config: ../../hotel.yaml
service: hotel
start:                              # HOTEL_BUILD=double-booking starts the bad build
  command: ["{python}", -m, calltape.demo.hotel, --port, "{port}", --build, "${HOTEL_BUILD:-good}"]
target: {url: "http://127.0.0.1:{port}/mcp"}
state:
  hotel: {http: "http://127.0.0.1:{port}/state"}
approvals: [{tool: create_booking, terms: {total: 240}, answer: approve}]
steps:
  - id: quote
    call: get_quote
    arguments: {room_id: garden-double}
    app:
      actions:
        - {see: $240}
        - {fill: Guest name, value: A. Guest}
        - {click: Book}
      shows: [Your booking is confirmed.]
      calls: [{call: create_booking, arguments: {guest: {name: A. Guest}}}]
checks:
  - {state: hotel, at: /bookings, added: [{status: confirmed, guest_name: A. Guest, guest_email: "[private:guest_email]"}]}
