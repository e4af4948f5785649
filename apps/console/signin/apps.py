from django.apps import AppConfig
from django.contrib import admin


class SignInConfig(AppConfig):
    name = "apps.console.signin"

    def ready(self) -> None:
        """The provider is set in the environment alone, so allauth's own admin pages go."""
        for model in [model for model in admin.site._registry if model.__module__.startswith("allauth.")]:
            admin.site.unregister(model)
