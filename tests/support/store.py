from django.db import connection, transaction

KEPT_TABLES = {"django_migrations", "django_content_type", "auth_permission"}


def empty_store():
    with transaction.atomic(), connection.cursor() as cursor:
        for table in set(connection.introspection.table_names()) - KEPT_TABLES:
            cursor.execute(f'DELETE FROM "{table}"')
