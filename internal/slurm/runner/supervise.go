//go:build unix

package runner

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/gpujob/gpujob/internal/remoteshell"
)

const (
	// SuperviseCommand is the first argument of gpujob-init that calls Supervise.
	SuperviseCommand = "slurm-supervise"
	// killSignal has a supervisor kill all that its task has started. SIGKILL would miss what has left the process group.
	killSignal = syscall.SIGALRM
	// flushTime is how long what a script or a task leaves behind may outlive it. A tee needs that for the last lines.
	flushTime = time.Second
)

// Supervise runs Task, and then kills what is left of it, as Slurm does. A monitor in the background
// would otherwise hold the task's output open, and srun would never end.
func Supervise(args []string) (int, error) {
	if err := adoptOrphans(); err != nil {
		return 1, err
	}
	cmd := exec.Command(os.Args[0], append([]string{TaskCommand}, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return 1, err
	}
	// The remote shell signals the whole process group, so these need not be passed on.
	// They are caught only now, because one that came before the task would be lost.
	signals, kill := remoteshell.Signals(), make(chan os.Signal, 1)
	signal.Notify(kill, killSignal)
	ended, allEnded := reap(cmd.Process.Pid)
	var code int
	var last syscall.Signal
	var flushed, killing <-chan time.Time
	for {
		select {
		case sig := <-signals:
			last = sig.(syscall.Signal)
		case <-ended.done:
			code, ended.done, flushed = *ended.code, nil, time.After(flushTime)
		case <-flushed:
			// A shell dies of a signal at once, while its commands may still be saving.
			if last != syscall.SIGTERM && code != 128+int(last) {
				killing = time.After(0)
			}
		case <-kill:
			killing = time.After(0)
		case <-killing:
			killChildren() // Theirs become ours, so it is done until none is left.
			killing = time.After(20 * time.Millisecond)
		case <-allEnded:
			return *ended.code, nil
		}
	}
}

// exit has a process's code once done is closed.
type exit struct {
	done <-chan struct{}
	code *int
}

// reap collects one child, and the orphans that this process inherits. allEnded is closed when it has no child left.
func reap(child int) (_ exit, allEnded <-chan struct{}) {
	done, all, code := make(chan struct{}), make(chan struct{}), new(int)
	go func() {
		for {
			var status syscall.WaitStatus
			switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
			case errors.Is(err, syscall.ECHILD):
				close(all)
				return
			case pid == child:
				*code, child = remoteshell.ExitCode(status), 0 // Its ID may be used again.
				close(done)
			}
		}
	}()
	return exit{done, code}, all
}

func killChildren() {
	entries, _ := os.ReadDir("/proc") // Whatever cannot be read has ended.
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		// The state and the parent follow the name, which is in brackets.
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 && string(fields[1]) == strconv.Itoa(os.Getpid()) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}
