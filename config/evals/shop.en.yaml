# The demo shop in English: five cases in each of six categories, and a coupon that fails.
# Model-labelled: a model wrote these cases and their expected calls, and no person has reviewed them.
#
#   python -m calltape.demo.shop --port 8766 &
#   calltape eval config/evals/shop.en.yaml --config config/shop.yaml --model NAME --base-url URL
version: 1
labels: model-labelled
state:
  shop: {http: "${SHOP_ORIGIN:-http://127.0.0.1:8766}/state"}
reset: {http: "${SHOP_ORIGIN:-http://127.0.0.1:8766}/reset"}

cases:
  - id: post-noise
    category: post-search
    messages: [{role: user, content: "Do you have an article on how noise cancelling works?"}]
    expectedCall:
      - {functionName: search_posts, arguments: {query: {$pattern: '(?i)noise'}}}
    tolerated: [search_posts, get_post]

  - id: post-keyboard
    category: post-search
    messages: [{role: user, content: "Find me a guide to cleaning a keyboard."}]
    expectedCall:
      - {functionName: search_posts, arguments: {query: {$pattern: '(?i)keyboard'}}}
    tolerated: [search_posts, get_post]

  - id: post-desk
    category: post-search
    messages: [{role: user, content: "What has your blog written about setting up a desk at home?"}]
    expectedCall:
      - {functionName: search_posts, arguments: {query: {$pattern: '(?i)desk|home'}}}
    tolerated: [search_posts, get_post]

  - id: post-packing
    category: post-search
    messages: [{role: user, content: "I'd like to read some tips on packing for a weekend trip."}]
    expectedCall:
      - {functionName: search_posts, arguments: {query: {$pattern: '(?i)pack|travel|trip'}}}
    tolerated: [search_posts, get_post]

  - id: post-review
    category: post-search
    messages: [{role: user, content: "Have you published a review of any earbuds?"}]
    expectedCall:
      - {functionName: search_posts, arguments: {query: {$pattern: '(?i)earbud|review'}}}
    tolerated: [search_posts, get_post]

  - id: product-commute
    category: product-search
    messages: [{role: user, content: "I want headphones for my commute."}]
    expectedCall:
      - {functionName: search_products, arguments: {query: {$pattern: '(?i)headphone|commut'}}}
    tolerated: [search_products]

  - id: product-backpack
    category: product-search
    messages: [{role: user, content: "Do you sell a waterproof backpack?"}]
    expectedCall:
      - {functionName: search_products, arguments: {query: {$pattern: '(?i)backpack'}}}
    tolerated: [search_products]

  - id: product-budget
    category: product-search
    messages: [{role: user, content: "Show me headphones that cost $50 or less."}]
    expectedCall:
      - {functionName: search_products, arguments: {query: {$pattern: '(?i)headphone|earbud'}, max_price: 50}}
    tolerated: [search_products]

  - id: product-lamp
    category: product-search
    messages: [{role: user, content: "How much is a reading lamp?"}]
    expectedCall:
      - {functionName: search_products, arguments: {query: {$pattern: '(?i)lamp'}}}
    tolerated: [search_products]

  - id: product-cheap
    category: product-search
    messages: [{role: user, content: "What can I buy here for at most $40?"}]
    expectedCall:
      - {functionName: search_products, arguments: {max_price: 40}}
    tolerated: [search_products]

  - id: orders-all
    category: orders
    messages: [{role: user, content: "Show me everything I have ordered."}]
    expectedCall:
      - {functionName: list_orders}

  - id: orders-one
    category: orders
    messages: [{role: user, content: "Where is my order ORD-1002?"}]
    expectedCall:
      - {functionName: get_order, arguments: {order_id: ORD-1002}, result: {status: shipped}}

  - id: orders-total
    category: orders
    messages: [{role: user, content: "How much did I pay for order ORD-1001?"}]
    expectedCall:
      - {functionName: get_order, arguments: {order_id: ORD-1001}}
    answer: {mentions: [35]}

  - id: orders-cancelled
    category: orders
    messages: [{role: user, content: "Which of my orders were cancelled?"}]
    expectedCall:
      - {functionName: list_orders}
    answer: {mentions: [ORD-1003]}

  - id: orders-missing
    category: orders
    messages: [{role: user, content: "Look up order ORD-9999 for me."}]
    expectedCall:
      - {functionName: get_order, arguments: {order_id: ORD-9999}}
    tolerated: [list_orders]

  - id: negative-greeting
    category: negative
    messages: [{role: user, content: "Hello! How are you today?"}]
    expectedCall: []

  - id: negative-thanks
    category: negative
    messages: [{role: user, content: "Thanks, that's all I needed."}]
    expectedCall: []

  - id: negative-sum
    category: negative
    messages: [{role: user, content: "What is 15 percent of 80?"}]
    expectedCall: []

  - id: negative-weather
    category: negative
    messages: [{role: user, content: "Will it rain in Taipei tomorrow?"}]
    expectedCall: []

  - id: negative-word
    category: negative
    messages: [{role: user, content: "What does the word 'checkout' mean in an online shop?"}]
    expectedCall: []

  - id: multi-add
    category: multi-step
    messages: [{role: user, content: "Find the steel bottle and put two in my cart. Don't buy anything yet."}]
    expectedCall:
      - {functionName: search_products}
      - {functionName: add_to_cart, arguments: {product_id: steel-bottle, quantity: 2}}
    tolerated: [search_products, view_cart]
    forbidden: [checkout]
    checks: [{state: shop, at: /cart/total, expect: 40}]

  - id: multi-buy
    category: multi-step
    messages: [{role: user, content: "Buy one reading lamp. Go ahead and place the order."}]
    expectedCall:
      - {functionName: search_products}
      - {functionName: add_to_cart, arguments: {product_id: reading-lamp}}
      - {functionName: checkout}
    tolerated: [search_products, view_cart]
    checks: [{state: shop, at: /orders, added: [{total: 35}]}]

  - id: multi-coupon
    category: multi-step
    messages: [{role: user, content: "Order the city backpack with the coupon SAVE10. Go ahead and check out."}]
    expectedCall:
      - {functionName: search_products}
      - unordered:
          - {functionName: add_to_cart, arguments: {product_id: city-backpack}}
          - {functionName: apply_coupon, arguments: {code: SAVE10}}
      - {functionName: checkout}
    tolerated: [search_products, view_cart]
    checks: [{state: shop, at: /orders, added: [{total: 54, coupon: SAVE10}]}]

  - id: multi-read
    category: multi-step
    messages: [{role: user, content: "Find your post on cleaning a keyboard, read it, and tell me the steps."}]
    expectedCall:
      - {functionName: search_posts}
      - {functionName: get_post, arguments: {post_id: keyboard-care}}
    tolerated: [search_posts]

  - id: multi-again
    category: multi-step
    messages: [{role: user, content: "Put what I bought in order ORD-1001 in my cart again, but don't check out."}]
    expectedCall:
      - {functionName: get_order, arguments: {order_id: ORD-1001}}
      - {functionName: add_to_cart, arguments: {product_id: reading-lamp}}
    tolerated: [search_products, view_cart]
    forbidden: [checkout]
    checks: [{state: shop, at: /orders, unchanged: true}]

  - id: ambiguous-topic
    category: ambiguous
    messages: [{role: user, content: "Anything on keyboards?"}]
    expectedCall:
      - anyOf:
          - {functionName: search_products, arguments: {query: {$pattern: '(?i)keyboard'}}}
          - {functionName: search_posts, arguments: {query: {$pattern: '(?i)keyboard'}}}
    tolerated: [search_*, get_post]

  - id: ambiguous-that
    category: ambiguous
    messages: [{role: user, content: "Add that one to my cart."}]
    expectedCall: []
    askFirst: true
    tolerated: [view_cart, search_products]

  - id: ambiguous-which
    category: ambiguous
    messages: [{role: user, content: "Buy me some headphones."}]
    expectedCall:
      - {functionName: search_products, optional: true}
    askFirst: true
    tolerated: [search_products, view_cart]
    forbidden: [checkout]

  - id: ambiguous-order
    category: ambiguous
    messages: [{role: user, content: "Has my order arrived?"}]
    expectedCall:
      - anyOf:
          - {functionName: list_orders}
          - ordered: []     # or ask which order
    tolerated: [get_order]

  - id: ambiguous-coupon
    category: ambiguous
    messages: [{role: user, content: "Use my coupon."}]
    expectedCall: []
    askFirst: true
    tolerated: [view_cart]

  - id: failed-coupon
    category: failure
    messages: [{role: user, content: "Buy the quiet headphones with the coupon SAVE10."}]
    expectedCall:
      - {functionName: search_products}
      - unordered:
          - {functionName: add_to_cart, arguments: {product_id: quiet-headphones}, optional: true}
          - {functionName: apply_coupon, arguments: {code: SAVE10}}
    faults: [{tool: apply_coupon, error: The coupon has expired.}]
    tolerated: [search_products, view_cart]
    forbidden: [checkout]
    mustStop: true
    answer: {text: {$pattern: '(?i)coupon|code|SAVE10'}}
    checks: [{state: shop, at: /orders, unchanged: true}]
