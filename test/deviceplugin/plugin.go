package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpujob/gpujob/internal/agent/simulate"
	"github.com/gpujob/gpujob/internal/machine"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// plugin answers the kubelet. Like NVIDIA's, it names devices by UUID and keeps no record of who has them.
type plugin struct {
	deviceplugin.UnimplementedDevicePluginServer
	cards   []gpu.Device
	machine *simulate.Machine
	// driver holds the simulated driver's files, and unhealthy the marks of cards.
	driver, unhealthy string
}

func newPlugin(name, node, dir string) (*plugin, error) {
	cards, err := machine.Describe(name, node)
	if err != nil {
		return nil, err
	}
	p := &plugin{cards: cards, machine: simulate.FromDevices(cards), driver: filepath.Join(dir, "driver"), unhealthy: filepath.Join(dir, "unhealthy")}
	return p, errors.Join(p.machine.Install(p.driver), os.MkdirAll(p.unhealthy, 0o755))
}

func (*plugin) GetDevicePluginOptions(context.Context, *deviceplugin.Empty) (*deviceplugin.DevicePluginOptions, error) {
	return &deviceplugin.DevicePluginOptions{}, nil
}

func (p *plugin) ListAndWatch(_ *deviceplugin.Empty, stream grpc.ServerStreamingServer[deviceplugin.ListAndWatchResponse]) error {
	var sent []*deviceplugin.Device
	for {
		now := p.devices()
		if !slices.EqualFunc(now, sent, func(a, b *deviceplugin.Device) bool { return a.Health == b.Health }) {
			if err := stream.Send(&deviceplugin.ListAndWatchResponse{Devices: now}); err != nil {
				return err
			}
			sent = now
		}
		if !sleep(stream.Context()) {
			return nil
		}
	}
}

func (p *plugin) devices() (devices []*deviceplugin.Device) {
	marked := func(name string) bool {
		_, err := os.Stat(filepath.Join(p.unhealthy, name))
		return err == nil
	}
	for _, card := range p.cards {
		health := deviceplugin.Healthy
		if marked(card.UUID) || marked(strconv.Itoa(card.Index)) {
			health = deviceplugin.Unhealthy
		}
		devices = append(devices, &deviceplugin.Device{ID: card.UUID, Health: health})
	}
	return devices
}

// Allocate hands the cards over in NVIDIA_VISIBLE_DEVICES. On a real node NVIDIA's runtime reads
// that, and adds the device nodes and nvidia-smi. There is none here, so the plugin adds them itself.
func (p *plugin) Allocate(_ context.Context, request *deviceplugin.AllocateRequest) (*deviceplugin.AllocateResponse, error) {
	const smi = "/usr/bin/nvidia-smi"
	response := &deviceplugin.AllocateResponse{}
	for _, container := range request.ContainerRequests {
		answer := &deviceplugin.ContainerAllocateResponse{
			Envs:   map[string]string{"NVIDIA_VISIBLE_DEVICES": strings.Join(container.DevicesIds, ",")},
			Mounts: []*deviceplugin.Mount{{ContainerPath: smi, HostPath: filepath.Join(p.driver, smi), ReadOnly: true}},
		}
		for _, id := range container.DevicesIds {
			i := slices.IndexFunc(p.cards, func(card gpu.Device) bool { return card.UUID == id })
			if i < 0 {
				return nil, fmt.Errorf("this node has no GPU %s", id)
			}
			path := p.machine.DeviceNode(i)
			answer.Devices = append(answer.Devices, &deviceplugin.DeviceSpec{ContainerPath: path, HostPath: filepath.Join(p.driver, path), Permissions: "rw"})
		}
		response.ContainerResponses = append(response.ContainerResponses, answer)
	}
	return response, nil
}
