# docker build -t keyweir .

FROM rust:1.95-slim-bookworm AS build
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
# For jemalloc.
RUN apt-get update && apt-get install --yes --no-install-recommends make
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo install --locked --no-track --path . --root /image/usr/local
# The image is the binary, the C libraries that it links, and the root certificates.
RUN ldd /image/usr/local/bin/keyweir | grep -o '/[^ ]*' \
    | xargs cp --parents --dereference --target-directory /image /etc/ssl/certs/ca-certificates.crt
RUN mkdir /data

FROM scratch
COPY --from=build /image /
# For --data-dir. A new volume that is mounted here takes over this directory's owner.
COPY --from=build --chown=65532:65532 /data /var/lib/keyweir
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 6380 9380
ENTRYPOINT ["keyweir"]
CMD ["run"]
