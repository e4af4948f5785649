from django.contrib.admin import apps as admin_apps


class ConsoleAdmin(admin_apps.SimpleAdminConfig):
    default = False
    default_site = "apps.console.site.ConsoleSite"
