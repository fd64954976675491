# One sandbox for the gateway of compose.yaml. Start it with ./sandbox, which gives each a new name.
name: s3diode-sandbox-${SANDBOX_NAME:?start sandboxes with deploy/sandbox}

services:
  # Docker lets the containers of a network either all reach each other, or none. So this container owns
  # the sandbox's network namespace, and closes it to everything but the data port before the code starts.
  firewall:
    image: s3diode-firewall
    pull_policy: never
    command:
      - sh
      - -ec
      - |
        nft -f - <<END
        table inet sandbox {
          chain output {
            type filter hook output priority 0; policy drop
            # Docker's resolver knows the other sandboxes.
            ip daddr 127.0.0.11 reject
            oifname lo accept
            ip daddr 172.30.0.2 tcp dport 7733 accept
            reject
          }
          chain input {
            type filter hook input priority 0; policy drop
            iifname lo accept
            ip saddr 172.30.0.2 tcp sport 7733 accept
          }
        }
        END
        exec sleep infinity
    healthcheck:
      test: [CMD, nft, list, table, inet, sandbox]
      start_period: 1m
      start_interval: 100ms
      interval: 1h
    networks: [sandboxes]
    dns: [127.0.0.1]
    read_only: true
    cap_drop: [ALL]
    cap_add: [NET_ADMIN]
    security_opt: ["no-new-privileges:true"]

  sandbox:
    image: ${SANDBOX_IMAGE:-python:3.13-slim}
    command: [python3, "-"]
    network_mode: service:firewall
    depends_on:
      firewall: {condition: service_healthy}
    user: "65534:65534"
    read_only: true
    tmpfs: [/tmp]
    environment: {HOME: /tmp}
    # Without NET_ADMIN the code cannot change the rules, and without NET_RAW it cannot get around them.
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

networks:
  sandboxes: {name: s3diode_sandboxes, external: true}
