from django.db import connection

from audit.models import Instance


def test_query_succeeds_after_server_closes_every_idle_connection(toolhub):
    connection.close()
    pool = connection.pool
    pool.open()
    survivor, *idle_connections = (pool.getconn() for _index in range(8))
    for idle_connection in idle_connections:
        survivor.execute("SELECT pg_terminate_backend(%s, 5000)", [idle_connection.info.backend_pid])
        pool.putconn(idle_connection)
    try:
        assert Instance.objects.count() == 1
    finally:
        pool.putconn(survivor)
