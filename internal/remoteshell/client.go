//go:build unix

package remoteshell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

const (
	handshakeTimeout = 30 * time.Second
	// maxCommand keeps a request within one SSH packet.
	maxCommand = 250 << 10
)

// Command is what Run runs.
type Command struct {
	// Args is the program and its arguments, which no shell reads. The program is looked up in the command's PATH.
	// Without Args, Script is given to bash, or to sh if there is none. Without either, that shell reads Stdin.
	Args   []string
	Script string
	// Env has NAME=VALUE, and is laid over the remote container's variables. Those have BinDir at the front of PATH.
	Env []string
	// Dir is by default the remote container's working directory.
	Dir string
	// A nil Stdin is empty, and nil outputs are discarded. Run may return while it still reads Stdin.
	// Stdout and Stderr are written from two goroutines.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Signals go to the command's process group. One that comes before the host answers ends Run, as if it had ended the command.
	Signals <-chan os.Signal
	// Wait is how long the host may take to answer. The default is the job's start timeout.
	Wait time.Duration
}

// request is the command of an SSH exec request. Args is separated by NULs, which no argument can hold.
type request struct{ Args, Script, Dir string }

// Signals catches the signals that a client should pass on. Each call returns a channel of its own.
func Signals() <-chan os.Signal {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	return signals
}

// Run waits for a pod of the job to answer, and runs the command there. It returns the exit code as a shell would: 128 plus
// the number of a signal, and 126 or 127 if it could not start. An error means that the command was not run or its end is unknown.
//
// If ctx ends or the connection drops, the command gets SIGTERM, and SIGKILL after its pod's grace period.
func (s *Shell) Run(ctx context.Context, host string, cmd Command) (int, error) {
	rank, ok := s.RankOf(host)
	if !ok {
		return 0, notInJob(host)
	}
	encoded := ssh.Marshal(request{strings.Join(cmd.Args, "\x00"), cmd.Script, cmd.Dir})
	if len(encoded) > maxCommand {
		return 0, fmt.Errorf("the command has %d bytes, and may have %d", len(encoded), maxCommand)
	}
	client, interrupt, err := s.await(ctx, rank, cmd)
	if err != nil {
		return 0, fmt.Errorf("connecting to %s: %w", host, err)
	}
	if client == nil {
		return 128 + int(interrupt), nil
	}
	defer func() { _ = client.Close() }()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()

	err = run(client, string(encoded), cmd)
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		return exit.ExitStatus(), nil
	}
	if _, ok := errors.AsType[*ssh.ExitMissingError](err); ok {
		err = errors.New("the connection was lost")
	}
	if err != nil {
		return 0, fmt.Errorf("running a command on %s: %w", host, cmp.Or(ctx.Err(), err))
	}
	return 0, nil
}

func run(client *ssh.Client, request string, cmd Command) error {
	session, err := client.NewSession()
	if err != nil {
		return err
	}
	for _, v := range cmd.Env {
		name, value, _ := strings.Cut(v, "=")
		// Setenv would wait for a reply to each.
		if _, err := session.SendRequest("env", false, ssh.Marshal(variable{name, value})); err != nil {
			return err
		}
	}
	session.Stdout, session.Stderr = cmd.Stdout, cmd.Stderr
	stdin, err := session.StdinPipe()
	if err != nil {
		return err
	}
	if err := session.Start(request); err != nil {
		return err
	}
	go func() {
		if cmd.Stdin != nil {
			_, _ = io.Copy(stdin, cmd.Stdin) // A command need not read it all.
		}
		_ = stdin.Close()
	}()
	ended := make(chan error, 1)
	go func() { ended <- session.Wait() }()
	for {
		select {
		case sig := <-cmd.Signals:
			// If the connection is lost, Wait says so.
			_ = session.Signal(ssh.Signal(strings.TrimPrefix(unix.SignalName(sig.(syscall.Signal)), "SIG")))
		case err := <-ended:
			return err
		}
	}
}

// await connects to a pod whose name may not resolve yet, and whose server may not have started. It returns a client or a signal.
func (s *Shell) await(ctx context.Context, rank int, cmd Command) (*ssh.Client, syscall.Signal, error) {
	wait := cmp.Or(cmd.Wait, time.Duration(s.WaitSeconds)*time.Second)
	ctx, cancel := context.WithTimeoutCause(ctx, wait, fmt.Errorf("no answer within %s", wait))
	defer cancel()
	var client *ssh.Client
	done := make(chan error, 1)
	go func() {
		var err error
		client, err = s.redial(ctx, rank, cmd.Stderr)
		done <- err
	}()
	select {
	case err := <-done:
		return client, 0, err
	case sig := <-cmd.Signals:
		if cancel(); <-done == nil {
			_ = client.Close()
		}
		return nil, sig.(syscall.Signal), nil
	}
}

func (s *Shell) redial(ctx context.Context, rank int, stderr io.Writer) (*ssh.Client, error) {
	var last error
	start := time.Now()
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		client, err := s.dial(ctx, rank)
		if err == nil || s.stopping() { // No pod starts once the job is being stopped.
			return client, err
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		// It is said once, because more output would hide a stall.
		if stderr != nil && time.Since(start) > 10*time.Second {
			fmt.Fprintf(stderr, "gpujob: waiting for %s: %v\n", s.name(rank), last)
			stderr = nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", context.Cause(ctx), last)
		}
	}
}

func (s *Shell) dial(ctx context.Context, rank int) (*ssh.Client, error) {
	// The timeout is short because the address of an ended pod may swallow packets.
	conn, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "tcp", s.address(rank))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	secured, channels, requests, err := ssh.NewClientConn(conn, s.address(rank), &ssh.ClientConfig{
		User: "gpujob", Auth: []ssh.AuthMethod{ssh.PublicKeys(s.clientKey())}, HostKeyCallback: ssh.FixedHostKey(s.hostKey(rank).PublicKey()),
	})
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(secured, channels, requests), nil
}
