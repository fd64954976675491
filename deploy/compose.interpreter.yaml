# A hosted interpreter, whose sandboxes s3diode runs inside this one container. See docs/deploy.md.
name: s3diode-interpreter

services:
  interpreter:
    build: {context: .., target: interpreter}
    image: ${INTERPRETER_IMAGE:-s3diode-interpreter}
    command:
      - serve
      - --control=:7734
      # The token stays on this host: the port is published on the loopback, and the network has no other container.
      # Before you change either, replace this flag with --control-tls-cert and --control-tls-key.
      - --allow-plain-control
      - --advertise-control=http://127.0.0.1:7734
      - --token-file=/run/secrets/token
      - --interpreter=${INTERPRETER_NAME:-default}=/run/interpreters/interpreter.toml
    environment: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_REGION, AWS_ENDPOINT_URL]
    secrets: [token]
    configs: [{source: interpreter, target: /run/interpreters/interpreter.toml}]
    ports: ["127.0.0.1:7734:7734"]
    volumes: ["state:/var/lib/s3diode"]
    read_only: true
    # The server is not root and has no capability. The code runs under s3diode's own filter of system calls.
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
      # Docker's filter forbids new namespaces and pivot_root.
      - seccomp=unconfined
      # Docker's profile forbids mounts.
      - apparmor=unconfined
      # The kernel gives a sandbox its own /proc only if no part of the container's is covered.
      - systempaths=unconfined
    stop_grace_period: 5m
    restart: unless-stopped

volumes:
  state:

configs:
  interpreter: {file: "${INTERPRETER_CONFIG:?set it to the path of a configuration file}"}

secrets:
  # The server's user has to read the file, so it is the folder that keeps the host's other users out.
  token: {file: ./secrets/token}
