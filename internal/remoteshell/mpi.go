//go:build unix

package remoteshell

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// mpiLaunchers are mpirun and its daemons, in Open MPI and MPICH. Given SIGTERM, they kill all ranks within seconds.
// So a pod that is stopped signals the ranks in their place, and the launchers end when those have.
var mpiLaunchers = []string{"mpirun", "mpiexec", "orterun", "orted", "prterun", "prted", "mpiexec.hydra", "hydra_pmi_proxy"}

// procStat is the start of /proc/PID/stat.
type procStat struct {
	name                        string
	pid, parent, group, session int
}

// mpiProcesses finds this container's launchers, and the ranks that they have started. Some daemons leave their session.
func mpiProcesses() (launchers, ranks []procStat) {
	var others []procStat
	for _, p := range liveProcesses() {
		if slices.Contains(mpiLaunchers, p.name) && inThisWorker(p.pid) {
			launchers = append(launchers, p)
		} else if p.name != "ssh" {
			others = append(others, p)
		}
	}
	return launchers, slices.DeleteFunc(others, func(p procStat) bool {
		return !slices.ContainsFunc(launchers, func(launcher procStat) bool { return launcher.pid == p.parent })
	})
}

func liveProcesses() (all []procStat) {
	entries, _ := os.ReadDir("/proc") // Whatever cannot be read has ended, or is not ours.
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		from, to := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
		if from < 0 || to < from {
			continue
		}
		p, state := procStat{name: string(stat[from+1 : to]), pid: pid}, ""
		if _, err := fmt.Sscan(string(stat[to+1:]), &state, &p.parent, &p.group, &p.session); err == nil && state != "Z" {
			all = append(all, p)
		}
	}
	return all
}

// inThisWorker matters under hostPID, where /proc has other pods' processes.
func inThisWorker(pid int) bool {
	environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	has := func(name string) bool {
		return slices.Contains(strings.Split(string(environ), "\x00"), name+"="+os.Getenv(name))
	}
	return has("GPUJOB_UID") && has("GPUJOB_RANK")
}

// terminate reaches a wrapper script's children too, where a rank has a process group of its own.
func (p procStat) terminate() {
	target := p.pid
	if p.group == p.pid {
		target = -p.pid
	}
	_ = syscall.Kill(target, syscall.SIGTERM) // It may have ended.
}
