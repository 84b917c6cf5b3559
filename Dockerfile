#   docker build -t terminator-llm .                      the CPU image
#   docker build -t terminator-llm:cuda --target cuda .   the CUDA image
# A runtime image needs apt, and a glibc no older than that of its build image.
ARG RUST_IMAGE=rust:1.95-slim-bookworm
ARG CPU_IMAGE=debian:bookworm-slim
ARG CUDA_BUILD_IMAGE=nvidia/cuda:13.0.2-devel-ubuntu24.04
ARG CUDA_IMAGE=nvidia/cuda:13.0.2-runtime-ubuntu24.04

FROM ${RUST_IMAGE} AS rust

FROM rust AS build-cpu
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=terminator-cpu,target=/src/target,sharing=locked \
    cargo install --locked --path . --root /out

FROM ${CUDA_BUILD_IMAGE} AS build-cuda
COPY --from=rust /usr/local/rustup /usr/local/rustup
COPY --from=rust /usr/local/cargo /usr/local/cargo
ENV RUSTUP_HOME=/usr/local/rustup CARGO_HOME=/usr/local/cargo PATH=/usr/local/cargo/bin:$PATH
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=terminator-cuda,target=/src/target,sharing=locked \
    cargo install --locked --path . --root /out --features cuda

# The two runtime stages differ only in their base and their binary.
FROM ${CUDA_IMAGE} AS cuda
RUN --mount=type=bind,source=deploy/prepare-image.sh,target=/prepare-image.sh sh /prepare-image.sh
COPY --from=build-cuda /out/bin/terminator-llm /usr/local/bin/
COPY LICENSE /licenses/
COPY crates/server/playground/vendor/LICENSES.txt /licenses/LICENSES-playground.txt
USER 10001:10001
ENV HF_HOME=/cache TERMINATOR_HOST=0.0.0.0 TERMINATOR_DEVICE=cuda
VOLUME /cache
EXPOSE 8000
HEALTHCHECK --interval=5s --start-period=30m \
    CMD curl -fsS --noproxy '*' "http://127.0.0.1:${TERMINATOR_PORT:-8000}/health"
ENTRYPOINT ["terminator-llm"]
CMD ["serve"]

FROM ${CPU_IMAGE} AS cpu
RUN --mount=type=bind,source=deploy/prepare-image.sh,target=/prepare-image.sh sh /prepare-image.sh
COPY --from=build-cpu /out/bin/terminator-llm /usr/local/bin/
COPY LICENSE /licenses/
COPY crates/server/playground/vendor/LICENSES.txt /licenses/LICENSES-playground.txt
USER 10001:10001
ENV HF_HOME=/cache TERMINATOR_HOST=0.0.0.0
VOLUME /cache
EXPOSE 8000
HEALTHCHECK --interval=5s --start-period=30m \
    CMD curl -fsS --noproxy '*' "http://127.0.0.1:${TERMINATOR_PORT:-8000}/health"
ENTRYPOINT ["terminator-llm"]
CMD ["serve"]
