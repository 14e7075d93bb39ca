openapi: 3.1.0
info: {title: Demo shop, version: "1"}
servers: [{url: /api}]
paths:
  /products:
    get:
      operationId: search_products
      summary: Find products to buy, with their prices.
      parameters:
        - {name: query, in: query, description: What the customer wants., schema: {type: string}}
        - {name: max_price, in: query, description: The most to pay for one., schema: {type: number, minimum: 0}}
      responses:
        200:
          description: The products, best first.
          content:
            application/json:
              schema:
                type: object
                required: [products, currency]
                properties:
                  products: {type: array, items: {$ref: "#/components/schemas/Product"}}
                  currency: {type: string}
        422: {$ref: "#/components/responses/Declined"}
  /cart:
    get:
      operationId: view_cart
      summary: Show what is in the cart, its coupon and its total.
      responses:
        200: {$ref: "#/components/responses/Cart"}
  /cart/items:
    post:
      operationId: add_to_cart
      summary: Put a product in the cart. Nothing is bought until checkout.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [product_id]
              properties:
                product_id: {type: string, description: A product_id from search_products.}
                quantity: {type: integer, minimum: 1, maximum: 99, description: How many to add.}
      responses:
        200: {$ref: "#/components/responses/Cart"}
        422: {$ref: "#/components/responses/Declined"}
  /cart/items/{product_id}:
    delete:
      operationId: remove_from_cart
      summary: Take a product out of the cart, whatever its quantity.
      parameters:
        - {name: product_id, in: path, required: true, description: A product_id from view_cart., schema: {type: string}}
      responses:
        200: {$ref: "#/components/responses/Cart"}
        422: {$ref: "#/components/responses/Declined"}
  /cart/coupon:
    put:
      operationId: apply_coupon
      summary: Apply a discount code to the cart, and get the new total.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [code]
              properties:
                code: {type: string, description: The code that the customer gave.}
      responses:
        200: {$ref: "#/components/responses/Cart"}
        422: {$ref: "#/components/responses/Declined"}
  /orders:
    post:
      operationId: checkout
      summary: Place an order for the cart and charge the saved card. This cannot be undone.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                email: {type: string, description: Where the receipt goes.}
      responses:
        201: {$ref: "#/components/responses/Order"}
        422: {$ref: "#/components/responses/Declined"}
  /orders/{order_id}:
    get:
      operationId: get_order
      summary: Look up the state, items and total of one order whose number is known.
      parameters:
        - {name: order_id, in: path, required: true, description: Such as ORD-1001., schema: {type: string}}
      responses:
        200: {$ref: "#/components/responses/Order"}
        422: {$ref: "#/components/responses/Declined"}
components:
  responses:
    Cart:
      description: The cart as it now stands.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Cart"}
    Order:
      description: The order.
      content:
        application/json:
          schema:
            allOf:
              - $ref: "#/components/schemas/Cart"
              - required: [order_id, status]
                properties:
                  order_id: {type: string}
                  status: {enum: [placed, shipped, delivered, cancelled]}
                  receipt_to: {type: string}
    Declined:
      description: Why the shop will not do this.
      content:
        application/json:
          schema: {type: object, required: [detail], properties: {detail: {type: string}}}
  schemas:
    Product:
      type: object
      required: [product_id, name, price]
      properties:
        product_id: {type: string}
        name: {type: string}
        price: {type: number}
    Cart:
      type: object
      required: [items, total, currency]
      properties:
        items:
          type: array
          items:
            allOf:
              - $ref: "#/components/schemas/Product"
              - {required: [quantity], properties: {quantity: {type: integer}}}
        coupon: {type: [string, "null"]}
        discount: {type: number}
        total: {type: number}
        currency: {type: string}
