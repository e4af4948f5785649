# For handoff.py, on top of the demo: a second agent that may read orders and nothing else.
roles:
  - {name: order_desk, scopes: ["order:read"]}
agents:
  - {name: order_desk_bot, roles: [order_desk], namespaces: [shop]}
