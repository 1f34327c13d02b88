// Package remoteshelltest runs the servers of a job on loopback, for tests.
package remoteshelltest

import (
	"net"
	"testing"

	"github.com/gpujob/gpujob/internal/remoteshell"
)

// Start returns the shell of each rank. The servers are real, and share the test's process and variables.
func Start(t testing.TB, sets ...remoteshell.Set) []*remoteshell.Shell {
	t.Helper()
	job := remoteshell.Job{Version: remoteshell.Version, Namespace: "default", Service: "job", Sets: sets, WaitSeconds: 60}
	key, count := remoteshell.NewKey(), 0
	for _, set := range sets {
		count += set.Workers
	}
	shells, addresses := make([]*remoteshell.Shell, count), make([]string, count)
	for rank := range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		addresses[rank] = listener.Addr().String()
		shells[rank] = &remoteshell.Shell{Job: job, Rank: rank, Attempt: 1, Key: key, Dir: t.TempDir(), Addresses: addresses}
		own := *shells[rank] // A test may change the one that it gets.
		go own.Serve(listener)
	}
	return shells
}
