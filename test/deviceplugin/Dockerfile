# The device plugin of simulated GPUs, for kind. hack/kind/install.sh builds it.
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -ldflags '-s -w' -o /out/simulated-device-plugin ./test/deviceplugin

FROM gcr.io/distroless/base-nossl-debian12
COPY --from=build /out/simulated-device-plugin /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/simulated-device-plugin"]
