# Keeps the index in a standalone Milvus: docker compose -f docker-compose.yml -f deploy/compose.milvus.yml up
x-milvus: &milvus
  image: milvusdb/milvus:v3.0.5
  logging:
    driver: local
  volumes:
    - milvus:/var/lib/milvus

services:
  query:
    environment:
      LOOKALIKE_MILVUS_URL: http://root:${MILVUS_PASSWORD:?see docs/milvus.md}@milvus:19530
    networks: [default, index]
    depends_on:
      milvus:
        condition: service_healthy

  # The image does not run as root, which owns a new volume.
  milvus-volume:
    <<: *milvus
    user: "0:0"
    network_mode: none
    entrypoint: [chown, "milvus:", /var/lib/milvus]

  milvus:
    <<: *milvus
    restart: unless-stopped
    command: [milvus, run, standalone]
    # Only the query service can reach it, because its management port has no password.
    networks: [index]
    environment:
      DEPLOY_MODE: STANDALONE
      ETCD_USE_EMBED: "true"
      ETCD_DATA_DIR: /var/lib/milvus/etcd
      COMMON_STORAGETYPE: local
      COMMON_SECURITY_AUTHORIZATIONENABLED: "true"
      COMMON_SECURITY_DEFAULTROOTPASSWORD: ${MILVUS_PASSWORD:?see docs/milvus.md}
    depends_on:
      milvus-volume:
        condition: service_completed_successfully
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://localhost:9091/healthz"]
      start_period: 5m
      start_interval: 3s

networks:
  index:
    internal: true

volumes:
  milvus:
