"""
Two agents, each with its own key and rights. The support agent hands a question to the order desk's agent, which this
process hosts as a ReachPoint. Both agents' calls share one trace. Beside the variables of function_calling.py:

    agent-reach apply examples/handoff.yaml
    export ORDER_DESK_KEY=$(agent-reach key create --agent order_desk_bot)
    export REACH_OWNER_KEY=$(agent-reach key create --user demo_admin)
    python examples/handoff.py "Ask the order desk whether SO-5001 was refunded."
"""

import os
import sys

from function_calling import answer

from agent_reach import Host, ReachClient, ReachContext, ReachPoint, adapter


@adapter(
    ReachPoint(
        "order_desk.ask",
        namespace="shop",
        action="read",
        description="Ask the order desk's agent a question about payments or refunds.",
        params_schema={"type": "object", "properties": {"question": {"type": "string"}}, "required": ["question"]},
        access={"roles": ["support"]},
        timeout_ms=120_000,
    ),
    agent=True,
)
def ask_order_desk(params: dict, ctx: ReachContext) -> str:
    with ReachClient(api_key=os.environ["ORDER_DESK_KEY"]) as order_desk:
        return answer(params["question"], ctx.session(order_desk))


with Host("order_desk", [ask_order_desk], port=int(os.environ.get("HOST_PORT", 8620))), ReachClient() as support:
    print(answer(sys.argv[1], support.session(user="C-100")))
