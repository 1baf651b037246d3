# The demo's configuration. Its people and customers are made up.

sources:
  - name: shop
    description: The demo shop's API.
    base_url: ${SHOP_URL}
    allow_private_network: true
    headers:
      Authorization: "Bearer ${SHOP_TOKEN}"

  - name: loyalty
    description: The loyalty program, where each customer has their own account.
    base_url: ${SHOP_URL}
    allow_private_network: true
    auth: {type: user_token}

tools:
  - name: query_user_orders
    source: shop
    http: {method: GET, path: "/users/{user_id}/orders"}
    description: Lists one customer's orders. Use when they ask what they bought. Not for coupons.
    category: order_query
    tags: [user, order]
    examples: ["Where is my parcel?", "What did I buy last month?"]
    side_effect: readonly
    risk: low
    timeout_ms: 3000
    parameters:
      type: object
      properties:
        user_id: {type: string, description: "The customer's id, such as c-1001."}
        order_status:
          type: string
          description: Only orders in this state.
          enum: [pending, paid, shipped, finished, cancelled]
      required: [user_id]
    result: {fields: [order_id, item, amount, status], max_items: 5}

  - name: get_order
    source: shop
    http: {method: GET, path: "/orders/{order_id}"}
    description: Gives one order's state and amount by its number. To find the number, use query_user_orders.
    category: order_query
    tags: [order]
    side_effect: readonly
    risk: low
    timeout_ms: 3000
    parameters:
      type: object
      properties:
        order_id: {type: string, description: "The order's number, such as A-1001."}
      required: [order_id]

  - name: query_user_coupons
    source: shop
    http: {method: GET, path: "/users/{user_id}/coupons"}
    description: Lists one customer's coupons. Use when they ask about discounts. Not for orders.
    category: coupons
    tags: [user]
    side_effect: readonly
    risk: low
    cache_ttl_s: 5
    parameters:
      type: object
      properties:
        user_id: {type: string, description: "The customer's id, such as c-1001."}
      required: [user_id]

  - name: refund_order
    source: shop
    http: {method: POST, path: /refunds}
    description: Refunds a paid order, in full or in part. Ask for the order number if the customer gave none.
    category: after_sales
    tags: [order, money]
    cost: 0.02
    parameters:
      type: object
      properties:
        order_id: {type: string, description: "The order's number, such as A-1001."}
        amount: {type: number, description: How much to pay back.}
        card_token: {type: string, description: A card other than the one that paid.}
      required: [order_id, amount]
    secret_parameters: [card_token]
    checks:
      - {require: args.amount > 0, message: amount must be above zero}
    error_advice:
      not_paid: An unpaid order cannot be refunded. Offer to cancel it with cancel_order.

  - name: cancel_order
    source: shop
    http: {method: POST, path: "/orders/{order_id}/cancel"}
    description: Cancels an order that has not shipped. It pays nothing back; for that, use refund_order.
    category: after_sales
    tags: [order]
    idempotent: true
    parameters:
      type: object
      properties:
        order_id: {type: string, description: "The order's number, such as A-1001."}
      required: [order_id]
    error_advice:
      already_shipped: Tell the customer that the parcel is on its way, and offer a refund instead.

  - name: intercept_parcel
    source: shop
    http: {method: POST, path: "/orders/{order_id}/intercept"}
    description: Calls back a parcel that is on its way. Use when the order has shipped. Otherwise use cancel_order.
    category: after_sales
    idempotent: true
    parameters:
      type: object
      properties:
        order_id: {type: string, description: "The order's number, such as A-1002."}
      required: [order_id]

  - name: issue_coupon
    source: shop
    http: {method: POST, path: /coupons}
    description: Gives a customer a goodwill coupon. Use after a delay or a mistake of ours.
    category: coupons
    tags: [user, money]
    parameters:
      type: object
      properties:
        user_id: {type: string, description: "The customer's id, such as c-1001."}
        value: {type: number, minimum: 1, default: 5, description: What the coupon is worth.}
      required: [user_id]

  - name: send_message
    source: shop
    http: {method: POST, path: /messages}
    description: Sends one customer a message. To reach everyone, use message_all_customers.
    category: messaging
    tags: [user]
    risk: low
    cost: 0.005
    rate_limit: 100
    parameters:
      type: object
      properties:
        user_id: {type: string, description: "The customer's id, such as c-1001."}
        text: {type: string, maxLength: 500, description: What to say.}
      required: [user_id, text]

  - name: message_all_customers
    source: shop
    http: {method: POST, path: /broadcasts}
    description: Sends a message to every customer. Use only for notices that concern them all.
    category: messaging
    risk: high
    cost: 1.5
    parameters:
      type: object
      properties:
        text: {type: string, maxLength: 500, description: What to say.}
      required: [text]

  - name: count_customers
    source: shop
    http: {method: GET, path: /customers/count}
    description: Counts the customers that message_all_customers would reach. Use before sending a notice.
    category: reports
    side_effect: readonly
    risk: low

  - name: get_loyalty_points
    source: loyalty
    http: {method: GET, path: /loyalty/points}
    description: Gives the balance of the customer's own loyalty account. Use when they ask how many points they have.
    category: loyalty
    side_effect: readonly
    risk: low
    timeout_ms: 3000
    parameters: {type: object, properties: {}}

workflows:
  - name: call_off_order
    description: Stops an order, shipped or not, refunds it and tells the customer. Use when they no longer want it.
    category: after_sales
    parameters:
      type: object
      properties:
        order_id: {type: string, description: "The order's number, such as A-1001. Ask if it is missing."}
      required: [order_id]
    steps:
      - {id: order, tool: get_order, arguments: {order_id: args.order_id}}
      - {id: shipped, condition: steps.order.status == "shipped"}
      - {id: intercept, tool: intercept_parcel, when: steps.shipped, arguments: {order_id: args.order_id}}
      - {id: cancel, tool: cancel_order, when: "!steps.shipped", arguments: {order_id: args.order_id}}
      - id: refund
        tool: refund_order
        after: [intercept, cancel]
        when: steps.order.status != "pending" && steps.order.refunded < steps.order.amount
        arguments: {order_id: args.order_id, amount: steps.order.amount - steps.order.refunded}
      - id: notify
        tool: send_message
        on_failure: skip
        arguments:
          user_id: steps.order.user_id
          text: '"Order " + args.order_id + " is called off. Your refund is " + steps.refund.refund_id + "."'

roles:
  - name: support
    description: Helps the customer who is in the chat, and nobody else.
    grants:
      - tools: [query_user_orders, query_user_coupons, send_message]
        require: args.user_id == subject.id
        message: You may only act for the current customer.
      - tools: [get_order]
        require_result: result.user_id == subject.id
        message: You may only look at the current customer's orders.
      - tools: [refund_order]
        lookup: {tool: get_order, arguments: {order_id: args.order_id}}
        require: lookup.user_id == subject.id && args.amount <= lookup.amount
        message: You may only refund the current customer's orders, and no more than they cost.
      - tools: [cancel_order, intercept_parcel, call_off_order]
        lookup: {tool: get_order, arguments: {order_id: args.order_id}}
        require: lookup.user_id == subject.id
        message: You may only cancel the current customer's orders.
      - tools: [issue_coupon]
        parameters: [user_id]
        require: args.user_id == subject.id
        message: You may only act for the current customer.
      - tools: [get_loyalty_points]

  - name: announcements
    description: Writes to customers.
    grants:
      - categories: [messaging]

agents:
  - {name: support-bot, description: Answers customers in the shop's chat., roles: [support], owner: ada}
  - {name: news-bot, description: Sends service notices., roles: [announcements], owner: ada}

users:
  - {name: ada, groups: [admins]}
  - {name: rita, groups: [reviewers]}
  - {name: anna, groups: [analysts]}

approval_policies:
  - name: large-refunds
    tools: [refund_order]
    totals:
      refunded: {sum: args.amount, per: subject.id, within_s: 86400}
    when: totals.refunded > 500
    summary: "Refund {amount} on order {order_id}"
    stages: [{by: reviewers, quorum: 1}]

  - name: notices
    tools: [message_all_customers]
    summary: Message all customers
    impact:
      preview: {tool: count_customers}
      value: preview.count
      text: "Send a message to {impact} customers"
    stages:
      - {by: reviewers}
      - {by: admins, when: impact > 1000}

policies:
  - name: refund-limits
    description: No order is refunded more than it cost.
    tools: [refund_order]
    lookups:
      order: {tool: get_order, arguments: {order_id: args.order_id}}
    variables:
      refundable: double(lookups.order.amount) - double(lookups.order.refunded)
    rules:
      - name: within_amount_paid
        require: args.amount <= variables.refundable
        message: "Only {variables.refundable} of order {args.order_id} is left to refund."
    tests:
      - name: the rest of a partly refunded order
        tool: refund_order
        arguments: {order_id: A-1001, amount: 60}
        lookups: {order: {amount: 100, refunded: 40}}
        expect: {decision: allow}
      - name: more than is left
        tool: refund_order
        arguments: {order_id: A-1001, amount: 61}
        lookups: {order: {amount: 100, refunded: 40}}
        expect: {decision: deny, violations: [within_amount_paid]}

  - name: goodwill
    description: A coupon follows a look at the order that went wrong.
    tools: [issue_coupon]
    mode: monitor
    rules:
      - name: order_was_checked
        require: history.exists(c, c.tool == "get_order" && c.status == "success")
        message: Check the order with get_order before you give a coupon.
    tests:
      - name: no order was checked
        tool: issue_coupon
        arguments: {user_id: c-1001}
        expect: {decision: deny, violations: [order_was_checked]}
