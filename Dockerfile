# `make image` builds the same image without Docker.

# Not Alpine: the raft crate's build runs a protoc that needs glibc.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    host=$(rustc --print host-tuple) \
    && RUSTFLAGS="-C target-feature=+crt-static -C link-arg=-Wl,-z,pack-relative-relocs" \
        cargo build --release --locked --target "$host" \
    && cp "target/$host/release/stretchplane" /stretchplane

FROM scratch
COPY --from=build /stretchplane /usr/local/bin/stretchplane
USER 65532:65532
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/stretchplane"]
