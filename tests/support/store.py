from django.db import connection, transaction

KEPT_TABLES = {"django_migrations", "django_content_type", "auth_permission"}


def empty_store():
    with transaction.atomic(), connection.cursor() as cursor:
        for table in set(connection.introspection.table_names()) - KEPT_TABLES:
            cursor.execute(f'DELETE FROM "{table}"')


def statements_under_the_lock(work, *arguments):
    locked = []

    def count(execute, *query):
        locked.append(connection.in_atomic_block)
        return execute(*query)

    with connection.execute_wrapper(count):
        work(*arguments)
    return sum(locked)
