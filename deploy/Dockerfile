# From the repository's root:  docker build -f deploy/Dockerfile -t codeward:0.1.0 .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin codeward

FROM python:3.13-slim-bookworm
COPY --from=build /source/target/release/codeward /usr/local/bin/codeward
# The base image has no bytecode, and a read-only container would compile it at every start.
RUN python3 -m compileall -q -x '/(test|tests|idlelib)/' /usr/local/lib/python3.13 \
    && useradd --uid 10001 --no-create-home codeward
USER 10001:10001
ENV XDG_CACHE_HOME=/tmp/cache
EXPOSE 8080
ENTRYPOINT ["codeward"]
CMD ["mcp", "--http", "0.0.0.0:8080", "--token-variable", "CODEWARD_TOKEN"]
