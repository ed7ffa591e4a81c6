# The gateway, with sessions in Redis and knowledge and memory in PostgreSQL. This has not been run: see
# docs/deployment.md. Set UPSTREAM, and a STORE_PASSWORD of letters and digits.
services:
  gateway:
    build: .
    command: [serve, --host, 0.0.0.0, --workers, "2", --upstream, "${UPSTREAM:?the provider's base URL}"]
    environment:
      WORKTOP_STORE: redis://:${STORE_PASSWORD:?a password for both stores}@redis:6379/0
      WORKTOP_INDEX: postgresql://worktop:${STORE_PASSWORD}@postgres:5432/worktop
    ports: ["127.0.0.1:8787:8787"]
    depends_on:
      redis: {condition: service_healthy}
      postgres: {condition: service_healthy}
    restart: unless-stopped

  redis:
    image: redis:8
    command: [--appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction, --requirepass, "${STORE_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${STORE_PASSWORD}
    volumes: ["redis:/data"]
    healthcheck: {test: [CMD-SHELL, redis-cli ping | grep -q PONG], interval: 2s, retries: 30}
    restart: unless-stopped

  postgres:
    image: pgvector/pgvector:pg18
    environment:
      POSTGRES_USER: worktop
      POSTGRES_PASSWORD: ${STORE_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1, --username, worktop], interval: 2s, retries: 30}
    restart: unless-stopped

volumes:
  redis:
  postgres:
