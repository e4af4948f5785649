# Copy settings.example to .env in this folder and fill it in; then: docker compose up --detach --build
name: agent-reach

x-reach: &reach
  build: {context: .., dockerfile: deploy/Dockerfile}
  env_file: .env
  environment:
    REACH_DATABASE_URL: postgresql://reach:${POSTGRES_PASSWORD:?set it in .env}@postgres/reach
    REACH_MASTER_KEYS: ${REACH_MASTER_KEYS:?set it in .env}
    REACH_REDIS_URL: redis://redis/0
    FORWARDED_ALLOW_IPS: "*"  # The port is open to this machine's proxy alone.
  volumes: [home:/var/lib/agent-reach]
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  gateway:
    <<: *reach
    command: [serve, --host, 0.0.0.0, --workers, "${WORKERS:-2}", --no-jobs]
    ports: ["127.0.0.1:8610:8610"]
    stop_grace_period: 2m

  jobs:
    <<: *reach
    command: [jobs]
    healthcheck: {disable: true}

  migrate:
    <<: *reach
    command: [migrate]
    restart: "no"
    healthcheck: {disable: true}
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: reach
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    restart: unless-stopped
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1, --username, reach], interval: 2s, retries: 30}

  redis:
    image: redis:7
    command: [redis-server, --save, ""]  # It holds only counts and wake-ups.
    restart: unless-stopped
    healthcheck: {test: [CMD, redis-cli, ping], interval: 2s, retries: 30}

volumes:
  home:
  postgres:
