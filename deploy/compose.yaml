# RECORDINGS=/mnt/footage docker compose -f deploy/compose.yaml up -d
# The token: docker compose -f deploy/compose.yaml exec vadscore cat /data/.config/vadscore/token
services:
  vadscore:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: ["/recordings"]  # For live cameras, add "--site", "/data/site.toml".
    environment: [VADSCORE_TOKEN, VADSCORE_WEBHOOK, VADSCORE_MQTT, TZ]
    ports: ["127.0.0.1:8420:8420"]
    volumes:
      - data:/data
      - ${RECORDINGS:?set RECORDINGS to the recorder's directory}:/recordings:ro
    restart: unless-stopped
    stop_grace_period: 45s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
