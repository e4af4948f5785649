from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

urlpatterns = [
    path("", RedirectView.as_view(url="/admin/")),
    path("i18n/", include("django.conf.urls.i18n")),
    path("admin/", include("apps.console.signin.urls")),
    path("admin/import/", include("apps.console.importing")),
    path("admin/", admin.site.urls),
    path("", include("apps.api.urls")),
]
