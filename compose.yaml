# A cluster of three nodes, to try out and to develop against:
#
#   export LANEMQ_TOKEN=$(openssl rand -hex 20)
#   docker compose up --build -d
#   docker compose exec node1 lanemq cluster status
#
# That is the root token. There is no TLS, so every port is on 127.0.0.1. The one PostgreSQL
# has no standby: the cluster survives the loss of a node, but not of it.

x-node: &node
  build:
    context: .
    args:
      GO_IMAGE: ${GO_IMAGE:-golang:1.26}
  environment:
    LANEMQ_STORE: postgres://lanemq@postgres/lanemq?sslmode=disable
    LANEMQ_ROOT_TOKEN: ${LANEMQ_TOKEN:?set it to at least 20 random characters}
    # For the commands that docker compose exec runs.
    LANEMQ_TOKEN: ${LANEMQ_TOKEN}
    LANEMQ_DEDUP: redis://redis
    PGPASSWORD: ${POSTGRES_PASSWORD:-lanemq}
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy
  # A node exits if it cannot reach PostgreSQL when it starts.
  restart: unless-stopped
  stop_grace_period: 30s

services:
  node1:
    <<: *node
    ports:
      - "127.0.0.1:${NODE1_PORT:-7450}:7450"
      - "127.0.0.1:${NODE1_HTTP_PORT:-7451}:7451"

  node2:
    <<: *node
    ports:
      - "127.0.0.1:${NODE2_PORT:-7460}:7450"
      - "127.0.0.1:${NODE2_HTTP_PORT:-7461}:7451"

  node3:
    <<: *node
    ports:
      - "127.0.0.1:${NODE3_PORT:-7470}:7450"
      - "127.0.0.1:${NODE3_HTTP_PORT:-7471}:7451"

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_USER: lanemq
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-lanemq}
    ports:
      - "127.0.0.1:${POSTGRES_PORT:-5432}:5432"
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that sets the database up answers on the socket.
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "lanemq"]
      interval: 2s
      start_period: 1m
    restart: unless-stopped

  # The index of dedup IDs. It needs no volume: the nodes fill it again from PostgreSQL.
  redis:
    image: ${REDIS_IMAGE:-redis:7}
    command: ["redis-server", "--maxmemory-policy", "noeviction"]
    ports:
      - "127.0.0.1:${REDIS_PORT:-6379}:6379"
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 2s
    restart: unless-stopped

volumes:
  postgres:
