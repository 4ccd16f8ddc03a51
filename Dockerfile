FROM rust:1.95-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends cmake g++ make && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 10001 --group 10001 /var/lib/tidegate
COPY --from=build /source/target/release/tidegate /usr/local/bin/
COPY gateway.yaml /etc/tidegate/
# A published port reaches a container from outside its own loopback. The admin API still needs its token.
ENV TIDEGATE_CONFIG=/etc/tidegate/gateway.yaml ADMIN_ADDRESS=0.0.0.0
USER 10001:10001
WORKDIR /var/lib/tidegate
VOLUME /var/lib/tidegate
EXPOSE 8080 8081
ENTRYPOINT ["tidegate"]
CMD ["run"]
