//go:build unix

package runner

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gpujob/gpujob/internal/remoteshell"
	"github.com/gpujob/gpujob/internal/slurm"
)

// killWait is how long the tasks of a step that srun ends have between SIGTERM and SIGKILL. It is Slurm's default.
const killWait = 30 * time.Second

// Srun starts a step's tasks, and returns the highest of their exit codes.
func (r *Runner) Srun(args []string) (int, error) {
	step, err := slurm.ParseStep(args, slurm.NewEnv(os.Environ()))
	switch {
	case err != nil:
		return 1, err
	case step.Has("version"): // Open MPI chooses its flags for srun by the number.
		fmt.Println("slurm 22.05.8 (the srun of gpujob)")
		return 0, nil
	case step.Has("help"):
		fmt.Println("usage: srun [OPTION...] COMMAND [ARGUMENT...]\nThis is the srun of gpujob. It honours", slurm.HonouredByStep())
		return 0, nil
	}
	if err := step.Check(); err != nil {
		return 1, err
	}
	notes := io.Writer(os.Stderr)
	if step.Has("quiet") {
		notes = io.Discard
	}
	for _, note := range step.Notes {
		fmt.Fprintln(notes, "srun:", note)
	}
	dir, err := filepath.Abs(step.Value("chdir"))
	if err != nil {
		return 1, err
	}
	id, holds, err := r.place(step, notes)
	if err != nil {
		return 1, err
	}
	tasks, err := step.Tasks(id, holds)
	if err != nil {
		return 1, err
	}
	streams, err := openStreams(step, tasks)
	if err != nil {
		return 1, err
	}

	signals, ended := remoteshell.Signals(), make(chan taskEnd)
	var running taskSignals
	for number, task := range tasks {
		own := make(chan os.Signal, 8)
		running = append(running, own)
		go func() {
			s := streams[number]
			code, err := r.Shell.Run(context.Background(), r.shellHost(task.Host), remoteshell.Command{
				Args: append([]string{r.Program, SuperviseCommand, dir}, step.Command...), Env: taskEnv(task),
				Stdin: s.in, Stdout: s.out, Stderr: s.errOut, Signals: own,
			})
			ended <- taskEnd{number, task.Host, code, err, s.close()}
		}()
	}
	return awaitTasks(step, running, signals, ended), nil
}

type taskEnd struct {
	number int
	host   string
	code   int
	// lost is set if the task's end is not known, and unwritten if some of its output could not be written.
	lost, unwritten error
}

type taskSignals []chan os.Signal

func (all taskSignals) send(sig os.Signal) {
	for _, task := range all {
		select {
		case task <- sig:
		default: // It has ended.
		}
	}
}

// awaitTasks returns when all tasks have ended. As in Slurm, the failure of one leaves the others running, unless its node is lost.
func awaitTasks(step *slurm.Step, running taskSignals, signals <-chan os.Signal, ended <-chan taskEnd) (highest int) {
	var limit, outlived, kill <-chan time.Time
	if step.Limit > 0 {
		limit = time.After(step.Limit)
	}
	terminate := func(why string) {
		if kill == nil {
			fmt.Fprintln(os.Stderr, "srun: ending the step:", why)
			running.send(syscall.SIGTERM)
			kill = time.After(killWait)
		}
	}
	// Once the job is being stopped, the tasks have its grace period to save in, whichever of them ends first.
	stopping := false
	for left := len(running); left > 0; {
		select {
		case sig := <-signals:
			stopping = stopping || sig == syscall.SIGTERM
			running.send(sig)
		case <-limit:
			terminate("it has reached its --time")
		case <-outlived:
			terminate("--wait has passed since its first task ended")
		case <-kill:
			running.send(killSignal)
		case end := <-ended:
			code := end.report()
			if left, highest = left-1, max(highest, code); left == 0 || stopping {
				continue
			}
			if end.lost != nil || code != 0 && step.KillOnBadExit {
				terminate(fmt.Sprintf("task %d has failed", end.number))
			} else if step.Wait > 0 && outlived == nil {
				outlived = time.After(step.Wait)
			}
		}
	}
	return highest
}

// report says what went wrong, and returns the exit code that counts.
func (end taskEnd) report() int {
	var what any
	switch {
	case end.lost != nil:
		what = end.lost
	case end.unwritten != nil:
		what = end.unwritten
	case end.code != 0:
		what = fmt.Sprint("Exited with exit code ", end.code)
	default:
		return 0
	}
	fmt.Fprintf(os.Stderr, "srun: error: %s: task %d: %v\n", end.host, end.number, what)
	return max(end.code, 1)
}
