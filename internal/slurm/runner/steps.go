//go:build unix

package runner

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gpujob/gpujob/internal/slurm"
)

// steps is what the sruns of one pod know of each other. It lasts as long as the pod, so only this program reads it.
type steps struct {
	NextID int
	// Running goes by the process ID of each srun. One that has ended holds nothing, however it ended.
	Running map[int][]slurm.Hold
}

func (r *Runner) editSteps(edit func(*steps)) error {
	name := filepath.Join(r.Dir, "steps.json")
	lock, err := os.OpenFile(name+".lock", os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	all := steps{Running: map[int][]slurm.Hold{}}
	if data, err := os.ReadFile(name); err == nil {
		if err := json.Unmarshal(data, &all); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	} else if !os.IsNotExist(err) {
		return err
	}
	maps.DeleteFunc(all.Running, func(pid int, _ []slurm.Hold) bool { return syscall.Kill(pid, 0) != nil })
	edit(&all)
	data, err := json.Marshal(all)
	if err == nil {
		err = os.WriteFile(name+".new", data, 0o644)
	}
	if err != nil {
		return err
	}
	return os.Rename(name+".new", name) // An srun may be killed at any moment.
}

// place waits until the step has room.
func (r *Runner) place(step *slurm.Step, notes io.Writer) (id int, holds []slurm.Hold, err error) {
	for {
		err := r.editSteps(func(all *steps) {
			if holds = step.Place(slices.Concat(slices.Collect(maps.Values(all.Running))...)); holds != nil {
				id, all.NextID, all.Running[os.Getpid()] = all.NextID, all.NextID+1, holds
			}
		})
		if err != nil || holds != nil {
			return id, holds, err
		}
		fmt.Fprintln(notes, "srun: waiting for GPUs or cores that other steps have; with --overlap it would share them")
		notes = io.Discard
		time.Sleep(250 * time.Millisecond)
	}
}
