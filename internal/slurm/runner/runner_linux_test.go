package runner

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gpujob/gpujob/internal/remoteshell"
	"github.com/gpujob/gpujob/internal/remoteshell/remoteshelltest"
	"github.com/gpujob/gpujob/internal/slurm"
)

// pod is a Runner with the fields that JSON leaves out of its shell.
type pod struct {
	Runner
	Key       []byte
	Addresses []string
	ShellDir  string
}

// TestMain makes the test binary stand in for gpujob-init, which differs only in where it finds its files.
func TestMain(m *testing.M) {
	name, args := filepath.Base(os.Args[0]), os.Args[1:]
	var p pod
	if json.Unmarshal([]byte(os.Getenv("TEST_POD")), &p) == nil {
		p.Shell.Key, p.Shell.Addresses, p.Shell.Dir = p.Key, p.Addresses, p.ShellDir
	}
	var code int
	var err error
	switch {
	case name == "srun":
		code, err = p.Srun(args)
	case name == "scontrol":
		code, err = Scontrol(args)
	case name != "gpujob-init":
		_ = os.Setenv("FROM_IMAGE", "1") // The servers have the test's variables.
		code = m.Run()
	case args[0] == TaskCommand:
		code, err = Task(args[1:])
	case args[0] == SuperviseCommand:
		code, err = Supervise(args[1:])
	default:
		if err = adoptOrphans(); err == nil { // As a container's first process is.
			code, err = p.Batch(args[1:])
		}
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
	}
	syscall.Exit(code) // os.Exit would wait a second under the race detector.
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// job has a process for each worker. They share a working directory, and one output.
type job struct {
	t       *testing.T
	workers []*exec.Cmd
	output  *bufio.Reader
}

// submit starts a job with two GPUs and two tasks in each worker.
func submit(t *testing.T, workers int, script string, args ...string) *job {
	t.Helper()
	bin, dir := t.TempDir(), t.TempDir()
	self, err := os.Executable()
	must(t, err)
	for _, name := range []string{"gpujob-init", "srun", "scontrol"} {
		must(t, os.Symlink(self, filepath.Join(bin, name)))
	}
	from, to, err := os.Pipe()
	must(t, err)
	j := &job{t: t, output: bufio.NewReader(from)}
	for _, shell := range remoteshelltest.Start(t, remoteshell.Set{Workers: workers, GPUs: 2, GraceSeconds: 30}) {
		program := filepath.Join(bin, "gpujob-init")
		described, err := json.Marshal(pod{Runner{shell, t.TempDir(), program}, shell.Key, shell.Addresses, shell.Dir})
		must(t, err)
		cmd := exec.CommandContext(t.Context(), program, append([]string{slurm.BatchCommand}, args...)...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = dir, to, to
		cmd.Env = append(os.Environ(), "TEST_POD="+string(described), "PATH="+bin+":"+os.Getenv("PATH"), slurm.EnvScript+"=#!/bin/sh\n"+script,
			"GPUJOB_GPUS=2", "SLURM_NTASKS_PER_NODE=2", "SLURM_CPUS_ON_NODE=2", "SLURM_JOB_ID=700")
		must(t, cmd.Start())
		j.workers = append(j.workers, cmd)
	}
	must(t, to.Close())
	return j
}

func (j *job) awaitLines(n int, text string) {
	j.t.Helper()
	for range n {
		if line, err := j.output.ReadString('\n'); line != text+"\n" {
			j.t.Fatalf("got %q and %v, want %q", line, err, text)
		}
	}
}

// stop does what the kubelets do.
func (j *job) stop() {
	for _, worker := range j.workers {
		must(j.t, worker.Process.Signal(syscall.SIGTERM))
	}
}

// ends checks rank 0's exit code and the rest of the output, in any order.
func (j *job) ends(code int, lines ...string) {
	j.t.Helper()
	_ = j.workers[0].Wait()
	for _, worker := range j.workers[1:] {
		_ = worker.Process.Signal(syscall.SIGTERM)
		_ = worker.Wait()
	}
	output, err := io.ReadAll(j.output)
	must(j.t, err)
	got := slices.Sorted(slices.Values(strings.Split(strings.TrimSuffix(string(output), "\n"), "\n")))
	// Shells word it in their own ways when a command of theirs is ended by a signal.
	got = slices.DeleteFunc(got, func(line string) bool { return line == "Terminated" || strings.HasPrefix(line, "User defined signal") })
	if slices.Sort(lines); j.workers[0].ProcessState.ExitCode() != code || !slices.Equal(got, lines) {
		j.t.Errorf("got %s and\n%s\nwant %d and\n%s", j.workers[0].ProcessState, strings.Join(got, "\n"), code, strings.Join(lines, "\n"))
	}
}

func TestTasksGetTheCallersVariablesDirectoryAndInput(t *testing.T) {
	submit(t, 2, `echo "$1|$2" $(scontrol show hostnames)
		export A='a  b'; unset FROM_IMAGE; mkdir sub; cd sub
		echo in | srun -l sh -c 'echo "$A ${FROM_IMAGE-unset} ${PWD##*/} $SLURMD_NODENAME $(cat) $((SLURM_TASK_PID == $$))"'
		srun -n1 --export=NONE /bin/sh -c 'echo ${A-none} $FROM_IMAGE $SLURM_STEP_ID'
		srun -n2 -o 'out-%t' printenv SLURM_PROCID; cat out-1; exit 7`, "--", "-x y", "$HOME",
	).ends(7, "-x y|$HOME job-0 job-1", "none 1 1", "1",
		"0: a  b unset sub job-0 in 1", "1: a  b unset sub job-0 in 1", "2: a  b unset sub job-1 in 1", "3: a  b unset sub job-1 in 1")
}

func TestAJobOfOneWorkerGoesByItsHostname(t *testing.T) {
	host, err := os.Hostname()
	must(t, err)
	submit(t, 1, `srun -w "$(scontrol show hostname $SLURM_NODELIST)" printenv SLURMD_NODENAME`).ends(0, host, host)
}

func TestSrunExitsWithTheHighestCodeAndEndsTheRestOnlyIfAsked(t *testing.T) {
	submit(t, 2, `srun -n2 sh -c 'sleep 0.$SLURM_PROCID; exit $((5 - SLURM_PROCID))'; echo $?
		srun -n2 -K sh -c '[ $SLURM_PROCID = 1 ] && exec sleep 600; exit 3' 2>/dev/null; echo $?
		srun -n1 no-such-program 2>/dev/null; echo $?
		srun -n1 --cpu-bind=cores true; srun --multi-prog x 2>/dev/null`,
	).ends(1, "5", "143", "127", "srun: ignored --cpu-bind: tasks are not bound to cores or memory",
		"srun: error: job-0: task 0: Exited with exit code 5", "srun: error: job-1: task 1: Exited with exit code 4")
}

func TestStepsInTheBackgroundNeverShareAGPU(t *testing.T) {
	submit(t, 2, `for i in 1 2 3 4 5 6; do
			srun -Q -n1 -G1 sh -c 'gpu=$SLURMD_NODENAME-$CUDA_VISIBLE_DEVICES; mkdir $gpu && sleep 0.2 && rmdir $gpu && echo ok' &
		done; wait`).ends(0, "ok", "ok", "ok", "ok", "ok", "ok")
}

func TestWhatATaskLeavesBehindEndsWithIt(t *testing.T) {
	submit(t, 1, `srun -n1 sh -c 'sleep 600 & setsid sh -c "sleep 600; true" & echo done'`).ends(0, "done")
}

const saver = `sh -c 'trap "sleep 0.$((SLURM_PROCID * 3)); echo saved; exit 0" TERM; trap "echo warned; exit 0" USR1; echo up; while :; do sleep 0.05; done'`

func TestAStoppedJobWaitsForItsTasksToSave(t *testing.T) {
	j := submit(t, 2, "srun -n2 -K "+saver+"; echo never")
	j.awaitLines(2, "up")
	j.stop()
	j.ends(143, "saved", "saved")

	// Here the task is a shell that dies at once, and the saving outlasts flushTime.
	j = submit(t, 1, `srun -n1 sh -c '"$@"; echo never' - `+strings.Replace(saver, "sleep 0.$(", "sleep 1.5$(", 1)+" 2>/dev/null")
	j.awaitLines(1, "up")
	j.stop()
	j.ends(143, "saved")
}

func TestTheSignalOfTheScriptComesBeforeSIGTERM(t *testing.T) {
	j := submit(t, 2, "srun -n2 "+saver, "--signal=USR1@600")
	j.awaitLines(2, "up")
	j.stop()
	j.ends(0, "warned", "warned")

	j = submit(t, 2, "trap 'echo script' USR1; srun -n2 "+saver+" & wait; wait", "--signal=B:USR1@1")
	j.awaitLines(2, "up")
	j.stop()
	j.awaitLines(1, "script")
	j.ends(143, "saved", "saved")
}

func TestLinesOfTasksAreNotMixed(t *testing.T) {
	var out strings.Builder
	a, b := &lineWriter{to: &out, whole: true, label: "0: "}, &lineWriter{to: &out, whole: true}
	fmt.Fprint(a, "one\ntw")
	fmt.Fprint(b, "5%\r6")
	fmt.Fprint(a, "o\nthree")
	must(t, a.flush())
	must(t, b.flush())
	if want := "0: one\n5%\r0: two\n0: three\n6"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
