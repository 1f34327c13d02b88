package main

import (
	"context"
	"errors"
	"io/fs"
	"log"
	"net"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpujob/gpujob/internal/inventory"
)

const pollInterval = 250 * time.Millisecond

// serve keeps the plugin registered until the context ends.
func serve(ctx context.Context, gpus *plugin, socket string) error {
	for {
		err := serveOneKubelet(ctx, gpus, socket)
		if !sleep(ctx) {
			return ctx.Err()
		}
		log.Printf("registering again: %v", err)
	}
}

// serveOneKubelet returns once the socket is gone. A kubelet that starts deletes all plugins' sockets, to ask them to register.
func serveOneKubelet(ctx context.Context, gpus *plugin, socket string) error {
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	deviceplugin.RegisterDevicePluginServer(server, gpus)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	err = register(ctx, socket)
	for err == nil && sleep(ctx) {
		_, err = os.Stat(socket)
	}
	return err
}

func register(ctx context.Context, socket string) error {
	kubelet, err := grpc.NewClient("unix://"+deviceplugin.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	_, err = deviceplugin.NewRegistrationClient(kubelet).Register(ctx, &deviceplugin.RegisterRequest{
		Version: deviceplugin.Version, Endpoint: filepath.Base(socket), ResourceName: inventory.NVIDIAResource,
	})
	return errors.Join(err, kubelet.Close())
}

// sleep waits for one pollInterval, and reports false if the context ends first.
func sleep(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pollInterval):
		return true
	}
}
