# The demo shop. Start it with: python -m calltape.demo.shop --port 8766
version: 1

services:
  shop:
    url: ${SHOP_ORIGIN:-http://127.0.0.1:8766}/mcp

tools:
  checkout: {class: sensitive}      # so every eval reports its false positives
