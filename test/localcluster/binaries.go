package localcluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Root finds the checkout: above the working directory, or else where this package was compiled.
func Root() (string, error) {
	cwd, _ := os.Getwd()
	_, source, _, _ := runtime.Caller(0)
	for _, dir := range []string{cwd, filepath.Dir(source)} {
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if _, err := os.Stat(filepath.Join(dir, "hack", "binaries.sh")); err == nil {
				return dir, nil
			}
		}
	}
	return "", errors.New("cannot find hack/binaries.sh: run this inside the gpujob checkout")
}

// fetchBinaries runs hack/binaries.sh, and returns the folder that it has filled.
func fetchBinaries(ctx context.Context, root string, progress io.Writer, args ...string) (string, error) {
	var said bytes.Buffer
	cmd := exec.CommandContext(ctx, filepath.Join(root, "hack", "binaries.sh"), args...)
	cmd.Stderr = io.MultiWriter(progress, &said)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	dir, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("hack/binaries.sh: %w\n%s", err, said.String())
	}
	return strings.TrimSpace(string(dir)), nil
}

// Release returns the paths of the last release's controller and manifests, which it builds from git history.
func (c *Cluster) Release(ctx context.Context) (controller, manifests string, err error) {
	dir, err := fetchBinaries(ctx, c.Root, c.options.Progress, "release")
	if err != nil {
		return "", "", err
	}
	return filepath.Join(dir, "gpujob-controller"), filepath.Join(dir, "manifests"), nil
}

// Build compiles cmd/NAME of the checkout into dir, and returns the binary's path.
func Build(ctx context.Context, name, dir string, race bool) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	binary := filepath.Join(dir, name)
	args := []string{"build", "-C", root, "-buildvcs=false", "-ldflags=-w"}
	if race {
		binary += "-race"
		args = append(args, "-race")
	}
	if out, err := exec.CommandContext(ctx, "go", append(args, "-o", binary, "./cmd/"+name)...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, out)
	}
	return binary, nil
}

// Build is like the function Build, but compiles each command once per cluster, into its folder.
func (c *Cluster) Build(ctx context.Context, name string, race bool) (string, error) {
	c.buildMu.Lock()
	defer c.buildMu.Unlock()
	key := fmt.Sprint(name, race)
	if c.built[key] == "" {
		c.say("Building %s", name)
		binary, err := Build(ctx, name, c.Dir, race)
		if err != nil {
			return "", err
		}
		c.built[key] = binary
	}
	return c.built[key], nil
}
