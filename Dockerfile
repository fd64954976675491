# The gateway:            docker build -t s3diode .
# With the chart's test:  docker build -t s3diode-verify --target verify .
FROM rust:1.95-slim-trixie AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY fuzz fuzz
RUN cargo build --locked --release --package s3diode

FROM debian:trixie-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 -m 700 /var/lib/s3diode
COPY --from=build /source/target/release/s3diode /usr/local/bin/
ENV S3DIODE_HOME=/var/lib/s3diode

FROM base AS verify
RUN apt-get update \
    && apt-get install -y --no-install-recommends kubectl python3 \
    && rm -rf /var/lib/apt/lists/*
USER 65532:65532

FROM base
USER 65532:65532
EXPOSE 7733 7734
ENTRYPOINT ["s3diode"]
