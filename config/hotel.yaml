# The demo hotel. Start it with: python -m calltape.demo.hotel --port 8765
version: 1

services:
  hotel:
    url: ${HOTEL_URL:-http://127.0.0.1:8765/mcp}
    accounts:
      alice: {headers: {Authorization: Bearer demo-token-alice}}
      bob: {headers: {Authorization: Bearer demo-token-bob}, env: {HOTEL_ACCOUNT: bob}}

private:
  guest_email:                                  # the agent sees only [private:guest_email]
    value: ${GUEST_EMAIL:-guest@example.com}
    fill: {hotel/create_booking: /guest/email}
    send_to: {hotel/send_receipt: /to}

tools:
  create_booking:
    class: sensitive
    terms:                                      # what the approver is shown
      room: {from: get_quote, where: {/quote_id: /quote_id}, value: /room_id}
      total: {from: get_quote, where: {/quote_id: /quote_id}, value: /total}

rules:
  - {tool: create_booking, action: ask}
  - {tool: cancel_booking, when: {arguments: {refund: false}}, action: deny, reason: Ask for a refund.}
