// Command deviceplugin offers a simulated machine's GPUs to a real kubelet as nvidia.com/gpu,
// in place of NVIDIA's device plugin. hack/kind runs it on the cluster's counted nodes.
//
// A card is unhealthy for as long as a file named after its index or UUID is in the folder
// /var/lib/simulated-gpus/unhealthy of its node.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

func main() {
	machine := flag.String("simulate", "dgx-h100", "the machine, as the agent's flag names it")
	node := flag.String("node-name", os.Getenv("NODE_NAME"), "this node, from whose name the UUIDs derive (default $NODE_NAME)")
	dir := flag.String("dir", "/var/lib/simulated-gpus", "a folder for the simulated driver, at the same path as on the host")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	gpus, err := newPlugin(*machine, *node, *dir)
	if err == nil {
		log.Printf("offering %d simulated GPUs", len(gpus.cards))
		err = serve(ctx, gpus, filepath.Join(deviceplugin.DevicePluginPath, "simulated-gpus.sock"))
	}
	stop()
	if !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}
