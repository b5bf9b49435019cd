ARG GO_IMAGE=golang:1.26
ARG BASE_IMAGE=scratch

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# The certificates let a store's URL ask for sslmode=verify-full.
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /out/root/usr/local/bin/lanemq ./cmd/lanemq \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/root/etc/ssl/certs/ca-certificates.crt \
 && mkdir /out/data

# The tests build this stage alone, around a binary of their own.
FROM ${BASE_IMAGE}
COPY --from=build /out/root /
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
# The default of --data lies in here. LANEMQ_DATA would clash with --store and --proxy.
WORKDIR /data
VOLUME /data
# These are beyond loopback, so a node starts only with LANEMQ_ROOT_TOKEN or LANEMQ_ALLOW_ANONYMOUS.
ENV LANEMQ_LISTEN=:7450 LANEMQ_HTTP=:7451
EXPOSE 7450 7451
HEALTHCHECK --interval=5s --timeout=3s --start-period=1m CMD ["lanemq", "ready"]
ENTRYPOINT ["lanemq"]
CMD ["serve"]
