//go:build unix

// Package runner is Slurm's part inside a job's pods: it runs the batch script, and is srun and scontrol.
// There is no daemon. srun starts each task over the remote shell, also in its own pod.
package runner

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/gpujob/gpujob/internal/remoteshell"
	"github.com/gpujob/gpujob/internal/slurm"
)

// Runner is one pod's view of its job.
type Runner struct {
	Shell *remoteshell.Shell
	// Dir is slurm.Dir, and Program is gpujob-init.
	Dir, Program string
}

// New returns the runner of a pod.
func New(shell *remoteshell.Shell) *Runner {
	return &Runner{Shell: shell, Dir: slurm.Dir, Program: filepath.Join(remoteshell.BinDir, "gpujob-init")}
}

// nodes are the names that hostname prints in each worker, since scripts compare the two.
func (r *Runner) nodes() (names []string, err error) {
	hosts := r.Shell.Hosts()
	if len(hosts) == 1 {
		name, err := os.Hostname()
		return []string{name}, err
	}
	for _, host := range hosts {
		short, _, _ := strings.Cut(host.Name, ".")
		names = append(names, short)
	}
	return names, nil
}

// shellHost is the remote shell's name for a node.
func (r *Runner) shellHost(node string) string {
	if own, _ := os.Hostname(); node == own { // Without one it is not this.
		return "localhost"
	}
	return node
}
