# The four secrets come from a file named .env. docs/deployment.md shows how to make it.
name: lookalike

x-databases: &databases
  LOOKALIKE_MONGODB_URL: mongodb://lookalike:${MONGODB_PASSWORD:?see docs/deployment.md}@mongodb:27017/?directConnection=true
  LOOKALIKE_REDIS_URL: redis://:${REDIS_PASSWORD:?see docs/deployment.md}@redis:6379/0

x-container: &container
  restart: unless-stopped
  logging:
    driver: local

x-service: &service
  <<: *container
  build:
    context: .
    dockerfile: deploy/Dockerfile
    args:
      EXTRA_MODELS: ${EXTRA_MODELS:-}
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  environment: *databases
  env_file:
    - path: settings.env
      required: false
  volumes:
    - data:/data
  depends_on:
    mongodb:
      condition: service_healthy
    redis:
      condition: service_healthy

services:
  gateway:
    <<: *service
    command: [serve, gateway]
    environment:
      <<: *databases
      LOOKALIKE_ADMIN_KEY: ${LOOKALIKE_ADMIN_KEY:-}
      # The key that `lookalike` sends from this container. The gateway refuses a client's key as its admin key.
      LOOKALIKE_API_KEY: ${LOOKALIKE_ADMIN_KEY:-${LOOKALIKE_API_KEY:?set LOOKALIKE_ADMIN_KEY, see docs/deployment.md}}
    ports:
      - ${PUBLISH:-127.0.0.1:8400}:8400

  ingest:
    <<: *service
    command: [serve, ingest]

  extract:
    <<: *service
    command: [serve, extract]
    environment:
      <<: *databases
      LOOKALIKE_EXTRACT_WORKERS: ${LOOKALIKE_EXTRACT_WORKERS:-}
    # A process's own low priority counts only inside its container.
    cpu_shares: 64

  query:
    <<: *service
    command: [serve, query]

  feedback:
    <<: *service
    command: [serve, feedback]

  watch:
    <<: *service
    command: [serve, watch]
    cpu_shares: 64

  mongodb:
    <<: *container
    image: mongo:8.3
    # A replica set with passwords needs a key file, even when it has one member.
    entrypoint:
      - bash
      - -ec
      - |
        head -c 48 /dev/urandom | base64 | install -m 400 -o mongodb /dev/stdin /etc/mongodb-members
        exec docker-entrypoint.sh "$$@"
      - entrypoint
    command: >-
      mongod --bind_ip_all --quiet --replSet lookalike --keyFile /etc/mongodb-members
      --wiredTigerCacheSizeGB 1 --oplogSize 2048 --setParameter shutdownTimeoutMillisForSignaledShutdown=0
      --setParameter transactionLifetimeLimitSeconds=25
    environment:
      # With the image's value, rseq=0, mongod exits on Linux 6.19 to 7.0.13 (SERVER-121912).
      GLIBC_TUNABLES: glibc.pthread.rseq=1
      MONGO_INITDB_ROOT_USERNAME: lookalike
      MONGO_INITDB_ROOT_PASSWORD: ${MONGODB_PASSWORD:?see docs/deployment.md}
    volumes:
      - mongodb:/data/db
    healthcheck:
      # The first check initiates the replica set.
      test:
        - CMD
        - mongosh
        - --quiet
        - mongodb://mongodb/admin?directConnection=true
        - --eval
        - >-
          db.auth("lookalike", process.env.MONGO_INITDB_ROOT_PASSWORD);
          if (!db.hello().setName) rs.initiate({_id: "lookalike", members: [{_id: 0, host: "localhost:27017"}]});
          quit(db.hello().isWritablePrimary ? 0 : 1)
      interval: 60s
      start_period: 2m
      start_interval: 3s

  redis:
    <<: *container
    image: redis:8
    command: [redis-server, /etc/redis.conf]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see docs/deployment.md}
    configs:
      - source: redis
        target: /etc/redis.conf
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      start_period: 1m
      start_interval: 1s

configs:
  redis:
    content: |
      appendonly yes
      aof-use-rdb-preamble no
      save ""
      maxmemory-policy noeviction
      user default on >${REDIS_PASSWORD:?see docs/deployment.md} ~* &* +@all
      user producer on >${REDIS_PRODUCER_PASSWORD:?see docs/deployment.md} ~lookalike:inbox ~lookalike:inbox:dead +xadd +xlen +xrange +xrevrange +xread +xinfo +xpending +ping +multi +exec +discard +client|setinfo +client|setname (~lookalike:inbox:dead +xdel +xtrim)

volumes:
  data:
  mongodb:
  redis:
