# From the repository's root:
#
#   docker build -f examples/server/Dockerfile -t server:dev .
#   docker run -e HEALTH_KILL_AFTER=10s -p 127.0.0.1:8080:8080 server:dev
#
# Docker kills the process 10s after the signal, and that variable fits the drain to it.
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /server ./examples/server

FROM scratch
COPY --from=build /server /server
USER 65532:65532
EXPOSE 8080 9090
# The same pace as the readiness probe in deploy.yaml. -healthcheck gives up
# after 2s, and so can say why before Docker's timeout.
HEALTHCHECK --interval=2s --timeout=3s --retries=2 --start-period=60s CMD ["/server", "-healthcheck", "-http=:8080"]
ENTRYPOINT ["/server"]
CMD ["-http=:8080", "-grpc=:9090"]
