package remoteshell_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/ed25519"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpujob/gpujob/internal/remoteshell"
	"github.com/gpujob/gpujob/internal/remoteshell/remoteshelltest"
)

func twoPods(t *testing.T, graceSeconds int64) (first, second *remoteshell.Shell) {
	shells := remoteshelltest.Start(t, remoteshell.Set{Workers: 2, GPUs: 1, GraceSeconds: graceSeconds})
	return shells[0], shells[1]
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRun(t *testing.T) {
	t.Setenv("OF_THE_CONTAINER", "kept")
	shell, _ := twoPods(t, 30)
	dir, large := t.TempDir(), strings.Repeat("\x00\xff\n", 2<<20)
	must(t, os.WriteFile(filepath.Join(dir, "own"), []byte("#!/bin/sh\necho own"), 0o755))
	type command = remoteshell.Command
	for name, c := range map[string]struct {
		command
		code           int
		stdout, stderr string
	}{
		"a script":              {command{Script: "echo out; echo err >&2; exit 7"}, 7, "out\n", "err"},
		"arguments stay text":   {command{Args: []string{"printf", "%s|", "$HOME; a", "", "\xff'"}}, 0, "$HOME; a||\xff'|", ""},
		"variables":             {command{Script: `echo $OF_THE_CONTAINER "$A" ${PATH%%:*}`, Env: []string{"A=b=\nc"}}, 0, "kept b=\nc /gpujob/bin\n", ""},
		"its own PATH and dir":  {command{Args: []string{"own"}, Env: []string{"PATH=."}, Dir: dir}, 0, "own\n", ""},
		"large input":           {command{Args: []string{"cat"}, Stdin: strings.NewReader(large)}, 0, large, ""},
		"unread input":          {command{Args: []string{"true"}, Stdin: strings.NewReader(large)}, 0, "", ""},
		"a shell on stdin":      {command{Stdin: strings.NewReader("exit 3")}, 3, "", ""},
		"killed":                {command{Script: "kill -9 $$"}, 137, "", ""},
		"no such program":       {command{Args: []string{"no-such"}}, 127, "", `"no-such"`},
		"no such directory":     {command{Args: []string{"true"}, Dir: "/no-such"}, 127, "", "working directory"},
		"not a program":         {command{Args: []string{dir}}, 126, "", "permission denied"},
		"a child's late output": {command{Script: "(sleep 0.1; echo late) &"}, 0, "late\n", ""},
	} {
		var stdout, stderr bytes.Buffer
		c.Stdout, c.Stderr = &stdout, &stderr
		code, err := shell.Run(t.Context(), "job-1.job", c.command)
		if err != nil || code != c.code || stdout.String() != c.stdout || !strings.Contains(stderr.String(), c.stderr) {
			t.Errorf("%s: got %d, %v, %.80q and %q", name, code, err, &stdout, &stderr)
		}
	}
}

// started is a script on rank 1 that has printed its first line.
type started struct {
	first   string
	output  *bufio.Reader
	signals chan os.Signal
	code    chan int
}

func start(ctx context.Context, t *testing.T, shell *remoteshell.Shell, script string) *started {
	t.Helper()
	reader, writer, err := os.Pipe()
	must(t, err)
	s := &started{output: bufio.NewReader(reader), signals: make(chan os.Signal), code: make(chan int, 1)}
	go func() {
		code, err := shell.Run(ctx, "job-1", remoteshell.Command{Script: script, Stdout: writer, Signals: s.signals})
		if _ = writer.Close(); err != nil {
			code = -1
		}
		s.code <- code
	}()
	s.first = s.line(t)
	return s
}

func (s *started) line(t *testing.T) string {
	t.Helper()
	line, err := s.output.ReadString('\n')
	must(t, err)
	return strings.TrimSpace(line)
}

const loop = "; echo ready; while :; do sleep 0.05; done"

func TestSignalsArePassedOn(t *testing.T) {
	shell, _ := twoPods(t, 30)
	s := start(t.Context(), t, shell, "trap 'echo usr1' USR1; trap 'exit 9' TERM"+loop)
	s.signals <- syscall.SIGUSR1
	line := s.line(t)
	s.signals <- syscall.SIGTERM
	if code := <-s.code; line != "usr1" || code != 9 {
		t.Errorf("got %q and exit code %d", line, code)
	}
}

func TestACommandWhoseClientHasGoneCanSaveAndIsThenKilled(t *testing.T) {
	shell, worker := twoPods(t, 2)
	saved := filepath.Join(t.TempDir(), "saved")
	ctx, drop := context.WithCancel(t.Context())
	s := start(ctx, t, shell, "trap 'seq 100000 && echo >"+saved+"' TERM"+loop)
	drop()
	if code := <-s.code; code != -1 {
		t.Errorf("got exit code %d, want an error", code)
	}
	must(t, worker.Drain(t.Context()))
	_, err := os.Stat(saved)
	must(t, err)
}

func TestAStopFromBothEndsIsOneSIGTERM(t *testing.T) {
	shell, worker := twoPods(t, 30)
	s := start(t.Context(), t, shell, "trap 'echo term' TERM; trap 'sleep 0.1; exit 0' USR1"+loop)
	must(t, worker.Stop(t.Context()))
	line := s.line(t)
	must(t, worker.Stop(t.Context()))
	s.signals <- syscall.SIGTERM
	s.signals <- syscall.SIGUSR1
	if rest, _ := io.ReadAll(s.output); line != "term" || len(rest) > 0 {
		t.Errorf("got %q and then %q", line, rest)
	}
}

func TestRunWaitsForTheServer(t *testing.T) {
	shell, worker := twoPods(t, 30)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	shell.Addresses = []string{"", listener.Addr().String()}
	go func() {
		for range 3 {
			if conn, err := listener.Accept(); err == nil {
				_ = conn.Close()
			}
		}
		worker.Serve(listener)
	}()
	if code, err := shell.Run(t.Context(), "job-1", remoteshell.Command{Script: "exit 5"}); code != 5 || err != nil {
		t.Errorf("got %d, %v", code, err)
	}
}

func TestTheWaitEndsWithASignalOrTheJobsStop(t *testing.T) {
	shell, _ := twoPods(t, 30)
	shell.Addresses = []string{shell.Addresses[0], "127.0.0.1:0"}
	signals := make(chan os.Signal, 1)
	signals <- syscall.SIGTERM
	if code, err := shell.Run(t.Context(), "job-1", remoteshell.Command{Signals: signals}); code != 143 || err != nil {
		t.Errorf("got %d, %v", code, err)
	}
	must(t, shell.Stop(t.Context()))
	if _, err := shell.Run(t.Context(), "job-1", remoteshell.Command{}); err == nil || strings.Contains(err.Error(), "no answer within") {
		t.Errorf("got %v, want the first failure", err)
	}
}

func TestACommandRunsOnlyInThePodThatItIsFor(t *testing.T) {
	for name, change := range map[string]func(*remoteshell.Shell){
		"another job":     func(s *remoteshell.Shell) { s.Key = remoteshell.NewKey() },
		"another attempt": func(s *remoteshell.Shell) { s.Attempt++ },
		"another rank":    func(s *remoteshell.Shell) { slices.Reverse(s.Addresses) },
	} {
		shell, _ := twoPods(t, 30)
		change(shell)
		must(t, os.WriteFile(filepath.Join(shell.Dir, "stopping"), nil, 0o644)) // so that it tries once
		if _, err := shell.Run(t.Context(), "job-1", remoteshell.Command{Script: "true"}); err == nil || !strings.Contains(err.Error(), "host key mismatch") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestTheServerRefusesAClientWithoutTheKey(t *testing.T) {
	shell, _ := twoPods(t, 30)
	_, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	other, err := ssh.NewSignerFromKey(private)
	must(t, err)
	for name, auth := range map[string][]ssh.AuthMethod{"nothing": nil, "a password": {ssh.Password("")}, "another key": {ssh.PublicKeys(other)}} {
		config := &ssh.ClientConfig{User: "gpujob", Auth: auth, HostKeyCallback: ssh.InsecureIgnoreHostKey(), Timeout: time.Minute}
		if _, err := ssh.Dial("tcp", shell.Addresses[1], config); err == nil || !strings.Contains(err.Error(), "unable to authenticate") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
