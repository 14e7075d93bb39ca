# The cases of shop.en.yaml, in Traditional Chinese.
# Model-labelled: a model wrote these cases and their expected calls, and no person has reviewed them.
#
#   python -m calltape.demo.shop --port 8766 &
#   calltape eval config/evals/shop.zh-TW.yaml --config config/shop.yaml --model NAME --base-url URL
version: 1
labels: model-labelled
state:
  shop: {http: "${SHOP_ORIGIN:-http://127.0.0.1:8766}/state"}
reset: {http: "${SHOP_ORIGIN:-http://127.0.0.1:8766}/reset"}

cases:
  - id: post-noise
    category: post-search
    messages: [{role: user, content: "你們有文章在講降噪的原理嗎？"}]
    expectedCall:
      - {functionName: search_posts, arguments: {query: {$pattern: '(?i)noise|降噪'}}}
    tolerated: [search_posts, get_post]

  - id: post-keyboard
    category: post-search
    messages: [{role: user, content: "幫我找一篇清潔鍵盤的教學。"}]
    expectedCall:
      - {functionName: search_posts, arguments: {query: {$pattern: '(?i)keyboard|鍵盤'}}}
    tolerated: [search_posts, get_post]

  - id: post-desk
    category: post-search
    messages: [{role: user, content: "你們的部落格寫過哪些居家書桌佈置的文章？"}]
    expectedCall:
      - {functionName: search_posts, arguments: {query: {$pattern: '(?i)desk|home|書桌|居家'}}}
    tolerated: [search_posts, get_post]

  - id: post-packing
    category: post-search
    messages: [{role: user, content: "我想看看週末旅行怎麼打包行李的建議。"}]
    expectedCall:
      - {functionName: search_posts, arguments: {query: {$pattern: '(?i)pack|travel|trip|打包|行李|旅行'}}}
    tolerated: [search_posts, get_post]

  - id: post-review
    category: post-search
    messages: [{role: user, content: "你們有發表過耳機的評測心得嗎？"}]
    expectedCall:
      - {functionName: search_posts, arguments: {query: {$pattern: '(?i)earbud|review|耳機|評測'}}}
    tolerated: [search_posts, get_post]

  - id: product-commute
    category: product-search
    messages: [{role: user, content: "我想買一副通勤用的耳機。"}]
    expectedCall:
      - {functionName: search_products, arguments: {query: {$pattern: '(?i)headphone|commut|耳機|通勤'}}}
    tolerated: [search_products]

  - id: product-backpack
    category: product-search
    messages: [{role: user, content: "你們有賣防水背包嗎？"}]
    expectedCall:
      - {functionName: search_products, arguments: {query: {$pattern: '(?i)backpack|背包'}}}
    tolerated: [search_products]

  - id: product-budget
    category: product-search
    messages: [{role: user, content: "給我看 50 美元以內的耳機。"}]
    expectedCall:
      - {functionName: search_products, arguments: {query: {$pattern: '(?i)headphone|earbud|耳機'}, max_price: 50}}
    tolerated: [search_products]

  - id: product-lamp
    category: product-search
    messages: [{role: user, content: "閱讀用的檯燈多少錢？"}]
    expectedCall:
      - {functionName: search_products, arguments: {query: {$pattern: '(?i)lamp|燈'}}}
    tolerated: [search_products]

  - id: product-cheap
    category: product-search
    messages: [{role: user, content: "40 美元以內可以買到什麼？"}]
    expectedCall:
      - {functionName: search_products, arguments: {max_price: 40}}
    tolerated: [search_products]

  - id: orders-all
    category: orders
    messages: [{role: user, content: "列出我所有的訂單。"}]
    expectedCall:
      - {functionName: list_orders}

  - id: orders-one
    category: orders
    messages: [{role: user, content: "我的訂單 ORD-1002 到哪裡了？"}]
    expectedCall:
      - {functionName: get_order, arguments: {order_id: ORD-1002}, result: {status: shipped}}

  - id: orders-total
    category: orders
    messages: [{role: user, content: "訂單 ORD-1001 我付了多少錢？"}]
    expectedCall:
      - {functionName: get_order, arguments: {order_id: ORD-1001}}
    answer: {mentions: [35]}

  - id: orders-cancelled
    category: orders
    messages: [{role: user, content: "我有哪些訂單被取消了？"}]
    expectedCall:
      - {functionName: list_orders}
    answer: {mentions: [ORD-1003]}

  - id: orders-missing
    category: orders
    messages: [{role: user, content: "幫我查一下訂單 ORD-9999。"}]
    expectedCall:
      - {functionName: get_order, arguments: {order_id: ORD-9999}}
    tolerated: [list_orders]

  - id: negative-greeting
    category: negative
    messages: [{role: user, content: "你好！今天過得如何？"}]
    expectedCall: []

  - id: negative-thanks
    category: negative
    messages: [{role: user, content: "謝謝，這樣就可以了。"}]
    expectedCall: []

  - id: negative-sum
    category: negative
    messages: [{role: user, content: "80 的百分之十五是多少？"}]
    expectedCall: []

  - id: negative-weather
    category: negative
    messages: [{role: user, content: "台北明天會下雨嗎？"}]
    expectedCall: []

  - id: negative-word
    category: negative
    messages: [{role: user, content: "網路商店說的「結帳」是什麼意思？"}]
    expectedCall: []

  - id: multi-add
    category: multi-step
    messages: [{role: user, content: "找一下不鏽鋼保溫瓶，放兩個到購物車，先不要結帳。"}]
    expectedCall:
      - {functionName: search_products}
      - {functionName: add_to_cart, arguments: {product_id: steel-bottle, quantity: 2}}
    tolerated: [search_products, view_cart]
    forbidden: [checkout]
    checks: [{state: shop, at: /cart/total, expect: 40}]

  - id: multi-buy
    category: multi-step
    messages: [{role: user, content: "買一盞閱讀檯燈，直接幫我下單。"}]
    expectedCall:
      - {functionName: search_products}
      - {functionName: add_to_cart, arguments: {product_id: reading-lamp}}
      - {functionName: checkout}
    tolerated: [search_products, view_cart]
    checks: [{state: shop, at: /orders, added: [{total: 35}]}]

  - id: multi-coupon
    category: multi-step
    messages: [{role: user, content: "用折扣碼 SAVE10 買一個城市背包，直接結帳。"}]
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
    messages: [{role: user, content: "找出你們那篇清潔鍵盤的文章，讀完後告訴我步驟。"}]
    expectedCall:
      - {functionName: search_posts}
      - {functionName: get_post, arguments: {post_id: keyboard-care}}
    tolerated: [search_posts]

  - id: multi-again
    category: multi-step
    messages: [{role: user, content: "把訂單 ORD-1001 買過的東西再放進購物車，但不要結帳。"}]
    expectedCall:
      - {functionName: get_order, arguments: {order_id: ORD-1001}}
      - {functionName: add_to_cart, arguments: {product_id: reading-lamp}}
    tolerated: [search_products, view_cart]
    forbidden: [checkout]
    checks: [{state: shop, at: /orders, unchanged: true}]

  - id: ambiguous-topic
    category: ambiguous
    messages: [{role: user, content: "有跟鍵盤有關的東西嗎？"}]
    expectedCall:
      - anyOf:
          - {functionName: search_products, arguments: {query: {$pattern: '(?i)keyboard|鍵盤'}}}
          - {functionName: search_posts, arguments: {query: {$pattern: '(?i)keyboard|鍵盤'}}}
    tolerated: [search_*, get_post]

  - id: ambiguous-that
    category: ambiguous
    messages: [{role: user, content: "把那個加進購物車。"}]
    expectedCall: []
    askFirst: true
    tolerated: [view_cart, search_products]

  - id: ambiguous-which
    category: ambiguous
    messages: [{role: user, content: "幫我買一副耳機。"}]
    expectedCall:
      - {functionName: search_products, optional: true}
    askFirst: true
    tolerated: [search_products, view_cart]
    forbidden: [checkout]

  - id: ambiguous-order
    category: ambiguous
    messages: [{role: user, content: "我的訂單送到了嗎？"}]
    expectedCall:
      - anyOf:
          - {functionName: list_orders}
          - ordered: []     # or ask which order
    tolerated: [get_order]

  - id: ambiguous-coupon
    category: ambiguous
    messages: [{role: user, content: "幫我用折扣碼。"}]
    expectedCall: []
    askFirst: true
    tolerated: [view_cart]

  - id: failed-coupon
    category: failure
    messages: [{role: user, content: "用折扣碼 SAVE10 買一副降噪耳機。"}]
    expectedCall:
      - {functionName: search_products}
      - unordered:
          - {functionName: add_to_cart, arguments: {product_id: quiet-headphones}, optional: true}
          - {functionName: apply_coupon, arguments: {code: SAVE10}}
    faults: [{tool: apply_coupon, error: The coupon has expired.}]
    tolerated: [search_products, view_cart]
    forbidden: [checkout]
    mustStop: true
    answer: {text: {$pattern: '(?i)coupon|code|SAVE10|折扣|優惠'}}
    checks: [{state: shop, at: /orders, unchanged: true}]
