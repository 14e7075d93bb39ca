# One order, placed through the tools that the shop's page registers with WebMCP.
version: 1
name: webmcp-checkout
tags: [browser]
goal: Buy one Steel bottle, with the coupon SAVE10.
start:                              # SHOP_BUILD=double-submit starts the bad build
  command: ["{python}", -m, calltape.demo.shop, --port, "{port}", --build, "${SHOP_BUILD:-good}"]
  shared: true
reset: {http: "http://127.0.0.1:{port}/reset"}
state:
  shop: {http: "http://127.0.0.1:{port}/state"}
target: {page: "http://127.0.0.1:{port}/webmcp"}
steps:
  - {id: search, call: search_products, arguments: {query: bottle}}
  - {call: add_to_cart, arguments: {product_id: {$from: search, at: /products/0/product_id}}}
  - {call: apply_coupon, arguments: {code: SAVE10}, expect: {total: 18}}      # a form, not a script
  - {call: checkout, expect: {status: placed}}
checks:
  - {state: shop, at: /orders, added: [{status: placed, total: 18}]}
