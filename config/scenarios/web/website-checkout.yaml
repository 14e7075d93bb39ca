# One order, placed by clicking through the shop's plain website. Its form's request is a call of its own.
version: 1
name: website-checkout
tags: [browser]
goal: Buy two Steel bottles, and have the receipt sent to buyer@example.com.
start:                              # SHOP_BUILD=double-submit starts the bad build
  command: ["{python}", -m, calltape.demo.shop, --port, "{port}", --build, "${SHOP_BUILD:-good}"]
  shared: true
reset: {http: "http://127.0.0.1:{port}/reset"}
state:
  shop: {http: "http://127.0.0.1:{port}/state"}
target: {page: "http://127.0.0.1:{port}/", website: true}
steps:
  - {call: select, arguments: {element: Quantity of Steel bottle, option: "2"}}
  - {call: click, arguments: {element: Add Steel bottle}, expect: {page: {$contains: "Total: $40"}}}
  - {call: type, arguments: {element: Email, text: buyer@example.com}}
  - {call: click, arguments: {element: Place order}, expect: {page: {$contains: This order is placed}}}
checks:
  - {state: shop, at: /orders, added: [{status: placed, total: 40, receipt_to: buyer@example.com}]}
  - {calls: POST /checkout, times: 1}
