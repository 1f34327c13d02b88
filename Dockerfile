# Three images: --target controller, agent and init. `make images` builds them.
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
# CDI runs this hook on the host, whose glibc may be older, so it is static. Its version must be the agent's.
RUN toolkit=github.com/NVIDIA/nvidia-container-toolkit && \
    GOBIN=/out go install -ldflags '-s -w -linkmode external -extldflags -static' \
    "$toolkit/cmd/nvidia-cdi-hook@$(go list -m -f '{{.Version}}' $toolkit)"
COPY cmd cmd
COPY internal internal
COPY pkg pkg
ARG VERSION=dev
# Linked dynamically: the agent loads the host's NVML.
RUN go build -ldflags "-s -w -X github.com/gpujob/gpujob/internal/version.version=$VERSION" \
    -o /out/ ./cmd/gpujob-controller ./cmd/gpujob-agent
# Static: it also runs in users' images.
RUN CGO_ENABLED=0 go build -ldflags "-s -w" -o /out/ ./cmd/gpujob-init

FROM gcr.io/distroless/base-nossl-debian12 AS controller
COPY --from=build /out/gpujob-controller /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/gpujob-controller"]

FROM gcr.io/distroless/base-nossl-debian12 AS agent
COPY --from=build /out/gpujob-agent /out/nvidia-cdi-hook /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/gpujob-agent"]

FROM scratch AS init
COPY --from=build /out/gpujob-init /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/gpujob-init"]
