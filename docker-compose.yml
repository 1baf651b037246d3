# Put TOOLHUB_SECRET_KEY, DATABASE_PASSWORD and TOOLHUB_URL in .env first. See docs/reference/operations.md.
name: toolhub

x-toolhub: &toolhub
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 90s
  environment:
    DATABASE_URL: postgresql://toolhub:${DATABASE_PASSWORD:?Set it to random letters and digits}@postgresql/toolhub
    REDIS_URL: redis://valkey
    TOOLHUB_SECRET_KEY: ${TOOLHUB_SECRET_KEY:?Set it to 32 or more random characters}
    TOOLHUB_URL: ${TOOLHUB_URL:-http://127.0.0.1:8000}
    VAULT_ADDR: ${VAULT_ADDR:-}
    VAULT_TOKEN: ${VAULT_TOKEN:-}
    VAULT_NAMESPACE: ${VAULT_NAMESPACE:-}
    VAULT_CACERT: ${VAULT_CACERT:-}
    TOOLHUB_VAULT_TOKEN_FILE: ${TOOLHUB_VAULT_TOKEN_FILE:-}
    TOOLHUB_VAULT_ALLOWED_PATHS: ${TOOLHUB_VAULT_ALLOWED_PATHS:-}
  volumes: [data:/data]
  depends_on:
    migrate: {condition: service_completed_successfully}

services:
  postgresql:
    image: pgvector/pgvector:pg18
    restart: unless-stopped
    # A failed statement would otherwise be logged with the payloads in it.
    command: [-c, max_connections=300, -c, log_error_verbosity=terse, -c, log_min_error_statement=panic]
    environment:
      POSTGRES_USER: toolhub
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?Set it to random letters and digits}
    volumes: [postgresql:/var/lib/postgresql]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, toolhub], interval: 3s, retries: 40}

  valkey:
    image: valkey/valkey:8
    restart: unless-stopped
    command: [valkey-server, --save, "", --maxmemory, 512mb, --maxmemory-policy, volatile-lru]
    healthcheck: {test: [CMD, valkey-cli, ping], interval: 3s, retries: 20}

  migrate:
    <<: *toolhub
    command: [migrate]
    restart: "no"
    depends_on:
      postgresql: {condition: service_healthy}
      valkey: {condition: service_healthy}

  web:
    <<: *toolhub
    command: [web, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz', timeout=3)"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *toolhub
    command: [worker]

  scheduler:
    <<: *toolhub
    command: [scheduler]

volumes:
  data:
  postgresql:
