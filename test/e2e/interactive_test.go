//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// greeter answers each connection to port 8888, with whichever of two programs the image has.
const greeter = `
	if command -v perl >/dev/null; then
		exec perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 8888, Listen => 5); while ($c = $s->accept) { print $c "attempt $ENV{GPUJOB_ATTEMPT}\n"; close $c }'
	fi
	while true; do echo attempt $GPUJOB_ATTEMPT | nc -l -p 8888; done`

func TestPortIsForwardedThroughARestartAndAgainLater(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	address, ports := listener.Addr().String(), fmt.Sprint(listener.Addr().(*net.TCPAddr).Port, ":8888")
	u.gpujob("run", "taken", "--image", image, "--port", ports).exits(1)
	must(t, listener.Close())
	answers := func(wanted string) {
		t.Helper()
		eventually(t, "the port to answer", func() error {
			connection, err := net.Dial("tcp", address)
			if err != nil {
				return err
			}
			defer func() { _ = connection.Close() }()
			must(t, connection.SetDeadline(time.Now().Add(2*time.Second)))
			answer, _ := io.ReadAll(io.LimitReader(connection, int64(len(wanted))))
			return contains(string(answer), wanted)
		})
	}

	run := u.gpujob("run", "notebook", "--image", image, "--grace", "1s", "--port", ports, "--", "bash", "-c", greeter).start()
	answers("attempt 1")
	u.gpujob("resize", "notebook", "--gpus", "2").exits(0)
	answers("attempt 2")
	must(t, run.cmd.Process.Kill())
	run.wait()

	forward := u.gpujob("port-forward", "notebook", ports).start()
	answers("attempt 2")
	u.gpujob("cancel", "notebook").exits(0)
	forward.exits(0)
}

func TestShellEndsOnceItsClientIsKilledAndOneWithAClientDoesNot(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	open := func(name string) (*process, *v1alpha1.GPUJob) {
		keyboard, tty, err := pty.Open()
		must(t, err)
		t.Cleanup(func() { _, _ = tty.Close(), keyboard.Close() })
		go func() { _, _ = io.Copy(io.Discard, keyboard) }()
		run := u.gpujob("run", name, "--image", image, "--grace", "1s", "-it")
		run.cmd.Stdin, run.cmd.Stdout, run.cmd.Stderr = tty, tty, tty
		return run.start(), u.awaitRunning(name)
	}
	attended, older := open("attended")
	abandoned, _ := open("abandoned")
	must(t, abandoned.cmd.Process.Kill())
	abandoned.wait()
	u.awaitMessage("abandoned", v1alpha1.PhaseFailed, "went away")
	u.checkUndisturbed(older)
	u.gpujob("cancel", "attended").exits(0)
	attended.wait()
}
