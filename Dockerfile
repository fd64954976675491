# The gateway:                 docker build -t s3diode .
# With hosted interpreters:    docker build -t s3diode-interpreter --target interpreter .
# With the chart's test:       docker build -t s3diode-verify --target verify .
# Compose's sandbox firewall:  docker build -t s3diode-firewall --target firewall .
FROM rust:1.95-slim-trixie AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY fuzz fuzz
RUN cargo build --locked --release --package s3diode

FROM debian:trixie-slim AS firewall
RUN apt-get update \
    && apt-get install -y --no-install-recommends nftables \
    && rm -rf /var/lib/apt/lists/*

FROM debian:trixie-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 -m 700 /var/lib/s3diode
COPY --from=build /source/target/release/s3diode /usr/local/bin/
ENV S3DIODE_HOME=/var/lib/s3diode

FROM base AS python
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/*

FROM python AS verify
RUN apt-get update \
    && apt-get install -y --no-install-recommends kubectl \
    && rm -rf /var/lib/apt/lists/*
USER 65532:65532

# The code sees this image's /usr. For pandas and the like, build your own image on top of this one.
FROM python AS interpreter
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap \
    && rm -rf /var/lib/apt/lists/*
USER 65532:65532
EXPOSE 7733 7734
ENTRYPOINT ["s3diode"]

FROM base
USER 65532:65532
EXPOSE 7733 7734
ENTRYPOINT ["s3diode"]
