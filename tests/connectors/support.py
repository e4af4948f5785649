from tests.support.live import declared


def system(gateway, name, protocol, **declaration):
    return gateway.apply(systems=[{"name": name, "namespace": "crm", "protocol": protocol, **declaration}])


def point(gateway, name, system, endpoint, params=None, **declaration):
    gateway.apply(reachpoints=[declared(name, params=params, system=system, endpoint=endpoint, **declaration)])
    return name
