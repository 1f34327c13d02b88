package simulate

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

//go:embed nvidia-smi.sh
var smiScript string

// Install puts the files of a driver under root: device nodes, which are the null
// device under other names, an empty library, and a stand-in for nvidia-smi. It
// removes nothing, since containers may be starting while the agent restarts.
func (m *Machine) Install(root string) error {
	for _, dir := range []string{"dev", "usr/bin", "usr/lib64"} {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o755); err != nil {
			return err
		}
	}
	nodes := []string{"nvidiactl", "nvidia-uvm"}
	for _, c := range m.cards {
		nodes = append(nodes, fmt.Sprint("nvidia", c.minor))
	}
	for _, node := range nodes {
		if err := makeNode(filepath.Join(root, "dev", node)); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.smi = filepath.Join(root, "usr/bin/nvidia-smi")
	return errors.Join(m.writeSMI(), os.WriteFile(filepath.Join(root, "usr/lib64/libnvidia-ml.so."+driverVersion), nil, 0o644))
}

// DeviceNode is the path, under the root of Install, of the device node of the card with this index.
func (m *Machine) DeviceNode(index int) string {
	return fmt.Sprint("/dev/nvidia", m.cards[index].minor)
}

// writeSMI writes in place, because containers have the file itself mounted.
// Fixed widths keep the script whole for a shell that is reading it.
func (m *Machine) writeSMI() error {
	if m.smi == "" {
		return nil
	}
	var table []string
	for _, c := range m.cards {
		use := c.usage(m.states[entry{c, stateBusy}])
		table = append(table, fmt.Sprintf("%d %s %d %7d %3d %3d %s",
			c.minor, c.facts.UUID, c.facts.Memory>>20, use.memory>>20, use.percent, use.celsius, c.facts.Model))
	}
	script := strings.NewReplacer("@CARDS@", strings.Join(table, "\n"), "@VERSION@", driverVersion).Replace(smiScript)
	if old, err := os.ReadFile(m.smi); err == nil && string(old) == script {
		return nil
	}
	file, err := os.OpenFile(m.smi, os.O_WRONLY|os.O_CREATE, 0o755)
	if err != nil {
		return err
	}
	_, err = file.WriteString(script)
	return errors.Join(err, file.Truncate(int64(len(script))), file.Close())
}

func makeNode(path string) error {
	err := unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(1, 3)))
	if errors.Is(err, unix.EPERM) {
		// Anyone may make device 0:0. It cannot be opened, which is enough where no container runs.
		err = unix.Mknod(path, unix.S_IFCHR, 0)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("making the device node %s: %w", path, err)
	}
	return os.Chmod(path, 0o666)
}
