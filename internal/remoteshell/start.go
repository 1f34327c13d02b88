//go:build unix

package remoteshell

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
)

// StartServer leaves the program running with these arguments, which must make it call ServeInherited.
// The port is opened here, so that the caller hears of a failure.
func (s *Shell) StartServer(program string, args ...string) error {
	listener, err := net.Listen("tcp", ":"+s.port(s.Rank))
	if err != nil {
		return fmt.Errorf("starting the remote shell: %w", err)
	}
	socket, err := listener.(*net.TCPListener).File()
	if err != nil {
		return err
	}
	// It gets none of our output, whose end the container runtime waits for.
	server := exec.Command(program, args...)
	server.ExtraFiles, server.SysProcAttr = []*os.File{socket}, &syscall.SysProcAttr{Setsid: true}
	return server.Start()
}

func (s *Shell) ServeInherited() error {
	socket := os.NewFile(3, "listener")
	listener, err := net.FileListener(socket)
	if _ = socket.Close(); err == nil { // Commands must not inherit it.
		s.Serve(listener)
	}
	return err
}
