# See docs/deploy.md. It needs Docker Engine 28 or later.
name: s3diode

services:
  gateway:
    build: ..
    image: s3diode
    command:
      - serve
      - --listen=172.30.0.2:7733
      # Not on the sandboxes' network.
      - --control=172.30.1.2:7734
      # The token stays on this host: the port is published on the loopback, and `outside` has no other container.
      # Before you change either, replace this flag with --control-tls-cert and --control-tls-key.
      - --allow-plain-control
      - --advertise-control=http://127.0.0.1:7734
      - --token-file=/run/secrets/token
      - --allow-in=${ALLOW_IN:?set it to an s3:// prefix}
      - --allow-out=${ALLOW_OUT:?set it to an s3:// prefix}
    environment: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_REGION, AWS_ENDPOINT_URL]
    secrets: [token]
    ports: ["127.0.0.1:7734:7734"]
    volumes: ["state:/var/lib/s3diode"]
    networks:
      sandboxes: {ipv4_address: 172.30.0.2}
      outside: {ipv4_address: 172.30.1.2}
    sysctls: {net.ipv4.ip_forward: 0}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 5m
    restart: unless-stopped

  # Only builds the image that compose.sandbox.yaml uses. Start a sandbox for each run with ./sandbox.
  firewall:
    build: {context: .., target: firewall}
    image: s3diode-firewall
    scale: 0
    network_mode: none

networks:
  sandboxes:
    internal: true
    # The option below keeps the host off this network for IPv4 only, and a daemon may default to both families.
    enable_ipv6: false
    # Otherwise the host has an address on it, and with that its own services.
    driver_opts: {com.docker.network.bridge.gateway_mode_ipv4: isolated}
    ipam:
      config: [{subnet: 172.30.0.0/24, ip_range: 172.30.0.128/25}]
  outside:
    ipam:
      config: [{subnet: 172.30.1.0/24}]

volumes:
  state:

secrets:
  # The gateway's user has to read the file, so it is the folder that keeps the host's other users out.
  token: {file: ./secrets/token}
