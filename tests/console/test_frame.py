from django.contrib.auth.models import User


def test_pages_carry_a_content_security_policy(store, client):
    client.force_login(User.objects.create(username="li", is_staff=True))
    response = client.get("/admin/")
    assert response.status_code == 200
    assert "script-src 'self' 'unsafe-eval';" in response["Content-Security-Policy"]
