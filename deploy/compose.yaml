# docker compose -f deploy/compose.yaml up
name: tidegate
services:
  gateway:
    build: ..
    environment:
      SPRING_DATA_REDIS_HOST: redis
    ports:
      - 8080:8080
      - 127.0.0.1:8081:8081
    volumes:
      # The folder, since a mount of gateway.yaml alone would keep the old file once an editor has replaced it.
      - ..:/etc/tidegate:ro
      - data:/var/lib/tidegate
    stop_grace_period: 30s
    depends_on: [redis]
    restart: unless-stopped
  redis:
    image: redis:7-alpine
    restart: unless-stopped
volumes:
  data:
