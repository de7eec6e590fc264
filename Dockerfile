# BUILD_IMAGE needs Rust, gcc, g++, make, perl and CA certificates.
# RUNTIME_IMAGE needs libgcc and a glibc no older than BUILD_IMAGE's. It needs no shell.
ARG BUILD_IMAGE=rust:1.100-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

# Built against empty sources, so that this layer changes only with Cargo.toml and Cargo.lock.
FROM ${BUILD_IMAGE} AS dependencies
ARG FEATURES=""
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
RUN mkdir src \
    && touch src/lib.rs \
    && echo 'fn main() {}' > src/main.rs \
    && cargo build --release --locked --features "$FEATURES" \
    && rm -r src

FROM dependencies AS build
ARG FEATURES=""
COPY config config
COPY src src
# COPY keeps the files' times, by which Cargo would take the empty build for current.
RUN touch src/lib.rs src/main.rs \
    && cargo build --release --locked --features "$FEATURES" \
    && strip -o /outrigger target/release/outrigger

FROM build AS small-root
COPY scripts/image-root .
RUN ./image-root /outrigger /small

# `--target small`: no distribution, so no shell and no Kerberos.
FROM scratch AS small
LABEL org.opencontainers.image.title="Outrigger" \
      org.opencontainers.image.description="A Kafka consumer sidecar" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=small-root /small /
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["/usr/local/bin/outrigger"]
CMD ["run"]

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="Outrigger" \
      org.opencontainers.image.description="A Kafka consumer sidecar" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /outrigger /usr/local/bin/outrigger
# A number, because the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["/usr/local/bin/outrigger"]
CMD ["run"]
