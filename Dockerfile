FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package holdup

FROM debian:12-slim
# The roots verify a managed database's certificate, and curl serves health checks. Debian drops superseded versions.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/holdup /usr/local/bin/holdup
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 6033 9033
ENTRYPOINT ["holdup"]
CMD ["proxy"]
