"""The sample company's records. All of them are invented."""

from apps.core.codec import Document

CUSTOMERS: dict[str, Document] = {
    "C-100": {
        "name": "Li Wei",
        "tier": "gold",
        "city": "Shanghai",
        "phone": "13800138000",
        "email": "li.wei@example.com",
    },
    "C-200": {
        "name": "Maria Lopez",
        "tier": "standard",
        "city": "Madrid",
        "phone": "+34 600 000 000",
        "email": "maria@example.com",
    },
}
PRODUCTS: list[Document] = [
    {"sku": "KB-75", "name": "Mechanical keyboard 机械键盘", "price": 499, "stock": {"Shanghai": 42, "Madrid": 7}},
    {"sku": "MN-27", "name": "27-inch monitor 显示器", "price": 1899, "stock": {"Shanghai": 3, "Madrid": 0}},
    {
        "sku": "HP-20",
        "name": "Noise-cancelling headphones 降噪耳机",
        "price": 899,
        "stock": {"Shanghai": 0, "Madrid": 15},
    },
    {"sku": "MS-03", "name": "Wireless mouse 无线鼠标", "price": 129, "stock": {"Shanghai": 230, "Madrid": 88}},
]
ARTICLES: list[Document] = [
    {
        "title": "Returns and refunds 退货退款",
        "text": "Return anything within 30 days. Refunds reach the card in 5 working days.",
    },
    {"title": "Warranty 保修", "text": "Monitors have a 3-year warranty; everything else has 2 years."},
    {
        "title": "Reset a password 重置密码",
        "text": "Choose Forgot password on the sign-in page; the link lasts an hour.",
    },
    {"title": "Invoices 发票", "text": "An electronic invoice is issued when the order is delivered."},
]
_STEPS = (
    "Asked the customer for photographs of the packaging and of the panel, with the serial number visible.",
    "The customer sent three photographs. The outer box is crushed at one corner and the foam is split.",
    "Opened a damage claim with the carrier, who confirms that the parcel was repacked at the sorting hub.",
    "The warehouse checked its dispatch video: the unit was intact and sealed when it left the building.",
    "Called the customer to apologise, and explained the choice between a replacement and a full refund.",
)


def orders() -> dict[str, Document]:
    rows = [
        ("SO-5001", "C-100", "MN-27", 1899, "delivered", "88 Example Road, Shanghai"),
        ("SO-5002", "C-100", "KB-75", 499, "shipped", "88 Example Road, Shanghai"),
        ("SO-5003", "C-200", "HP-20", 899, "paid", "Calle Ejemplo 1, Madrid"),
    ]
    return {
        order_id: {
            "id": order_id,
            "customer_id": customer,
            "status": status,
            "total": total,
            "refunded": 0,
            "items": [{"sku": sku, "quantity": 1}],
            "address": address,
            "payment_card": "4111 1111 1111 1111",
        }
        for order_id, customer, sku, total, status, address in rows
    }


def ticket(ticket_id: str, customer_id: str, subject: str, priority: str = "normal", history: int = 0) -> Document:
    """Fifty fields, as a real help desk returns them; an agent needs six or seven."""
    customer = CUSTOMERS[customer_id]
    notes = [
        {
            "id": number,
            "author": "Zhang San",
            "at": f"2026-12-{1 + number // 3:02}T09:{number:02}:00Z",
            "text": _STEPS[number % 5],
        }
        | {"channel": "internal", "attachments": []}
        for number in reversed(range(history))
    ]
    facts = {"id": ticket_id, "subject": subject, "status": "open", "priority": priority, "assignee": "Zhang San"}
    contact = {"customer_id": customer_id, "phone": customer["phone"], "email": customer["email"], "notes": notes}
    ids = "brand group company form queue requester submitter assignee sla schedule macro problem topic external"
    times = "created updated assigned first_reply last_reply due reopened status_changed synced indexed"
    flags = "is_public has_incidents allow_attachments from_messaging is_escalated is_merged is_spam is_locked"
    counts = "reply_count reopen_count group_changes assignee_changes wait_minutes hold_minutes"
    return {
        **facts,
        **contact,
        **{f"{name}_id": f"{name[:3]}-{4100 + index}" for index, name in enumerate(ids.split())},
        **{f"{name}_at": "2026-12-01T09:00:00Z" for name in times.split()},
        **dict.fromkeys(flags.split(), False),
        **dict.fromkeys(counts.split(), history),
        "channel": "web",
        "locale": "zh-CN",
        "tags": ["hardware", "delivery"],
    }


def tickets() -> dict[str, Document]:
    damaged = ticket("TK-1001", "C-100", "Monitor arrived with a cracked panel", "high", history=60)
    damaged["notes"][0]["text"] = "A replacement is approved and ships on Monday. The customer has been told."
    return {
        "TK-1001": damaged,
        "TK-1002": ticket("TK-1002", "C-100", "发票抬头开错了", history=2)
        | {"status": "solved", "assignee": "Wang Fang"},
        "TK-1003": ticket("TK-1003", "C-200", "Cannot sign in to my account", history=3) | {"status": "pending"},
    }
