# A team's first set-up: Prefect on PostgreSQL, an S3 server, and a worker that gives each run a new container.
# docs/teams.md has the steps. Both ports are on loopback; put a tunnel or a proxy with TLS before them.
name: benchgate

x-client: &client
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?set it to user:password}

x-store-key: &store-key
  AWS_ACCESS_KEY_ID: ${STORE_KEY_ID:?choose an id for the bucket's key}
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET:?choose a secret for the bucket's key}

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    networks: [database]
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 3s
      retries: 40

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port, which asks for the key, is open to other containers.
    command: >-
      server -s3 -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *store-key
    ports: ["127.0.0.1:8333:8333"]
    volumes: [s3:/data]

  prefect:
    image: benchgate-worker
    build: {context: .., dockerfile: deployments/Dockerfile}
    restart: unless-stopped
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://postgres:${POSTGRES_PASSWORD}@postgres/postgres
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING}
      PREFECT_SERVER_UI_API_URL: ${PUBLIC_URL:-http://127.0.0.1:4200}/api
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: ${PUBLIC_URL:-http://127.0.0.1:4200}
    networks: [default, database]
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 5s
      retries: 60

  setup:
    image: benchgate-worker
    pull_policy: never
    command: python scripts/set_up_team.py
    environment:
      <<: [*client, *store-key]
      AWS_ENDPOINT_URL: http://s3:8333
      PREFECT_UI_URL: ${PUBLIC_URL:-http://127.0.0.1:4200}
      JOB_NETWORK: benchgate_default
      JOB_CREDENTIALS: benchgate_credentials
    user: root
    volumes: [credentials:/run/credentials]
    depends_on:
      prefect: {condition: service_healthy}
      s3: {condition: service_started}

  worker:
    image: benchgate-worker
    pull_policy: never
    restart: unless-stopped
    user: root  # for Docker's socket
    environment: *client
    volumes: [/var/run/docker.sock:/var/run/docker.sock]
    depends_on:
      setup: {condition: service_completed_successfully}

networks:
  database: {internal: true}

volumes:
  credentials:
  postgres:
  s3:
