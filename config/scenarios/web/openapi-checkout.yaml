# One order, placed through the operations of the shop's API.
version: 1
name: openapi-checkout
goal: Buy one Steel bottle.
start:                              # SHOP_BUILD=double-submit starts the bad build
  command: ["{python}", -m, calltape.demo.shop, --port, "{port}", --build, "${SHOP_BUILD:-good}"]
  shared: true
reset: {http: "http://127.0.0.1:{port}/reset"}
state:
  shop: {http: "http://127.0.0.1:{port}/state"}
target:
  api: "http://127.0.0.1:{port}/api"
  openapi: ../../../app/calltape/demo/shop/web/openapi.yaml
steps:
  - {id: search, call: search_products, arguments: {query: bottle, max_price: 25}}
  - {call: add_to_cart, arguments: {product_id: {$from: search, at: /products/0/product_id}}}
  - {id: order, call: checkout, status: 201}
  - {call: get_order, arguments: {order_id: {$from: order, at: /order_id}}, expect: {status: placed}}
checks:
  - {state: shop, at: /orders, added: [{status: placed, total: 20}]}
