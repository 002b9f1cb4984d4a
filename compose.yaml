# Tallygate with PostgreSQL. See docs/deployment.md.
services:
  proxy:
    build: .
    # Commands find config.yaml here, also those of `docker compose exec`.
    working_dir: /etc/tallygate
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD, in the shell or in .env}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
    ports:
      - 127.0.0.1:8400:8400
    volumes:
      # The folder, because a mounted file stays the old one when an editor saves a new one in its place.
      - ./deploy/compose:/etc/tallygate:ro
      - data:/data
    depends_on:
      postgres:
        condition: service_healthy
    init: true
    restart: unless-stopped
    # Open calls get 25 s, and the books as long again.
    stop_grace_period: 60s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: tallygate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD, in the shell or in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which is closed while the image sets up a new database.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tallygate]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  data:
  postgres:
