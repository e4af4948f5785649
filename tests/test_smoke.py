def test_read(gateway, upstream):
    upstream.on("/thing", {"a": 1})
    gateway.point(params={"x": "integer"})
    a = gateway.call("thing.get", {"x": "5"})
    print(a, gateway.records(a))
    assert a["data"] == {"a": 1}
    gateway.point("thing.make", "POST", approval={"when": "params.x > 3"}, params={"x": "integer"})
    b = gateway.call("thing.make", {"x": 1}, key="k")
    assert b["ok"], b
    assert gateway.call("thing.make", {"x": 1}, key="k")["replayed"]
    c = gateway.call("thing.make", {"x": 5})
    assert c.code == "APPROVAL_PENDING"
    boss = gateway.person("boss", "administrator")
    print(boss.get("approvals"))
    assert boss.post(f"approvals/{c['call_id']}/approve")["ok"]
    assert gateway.wait(c)["ok"]
    print(gateway.get("calls"), gateway.get("discover"), gateway.get("schema").keys())
