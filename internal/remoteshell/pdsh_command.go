//go:build unix

package remoteshell

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// PDSH is as much of the command pdsh as DeepSpeed uses by default. The real one is seldom in an image, and needs a passwd entry.
// Other uses go to the image's own, if it has one.
func (s *Shell) PDSH(args []string) (int, error) {
	hosts, script, largest, err := s.parsePDSH(args)
	if err != nil {
		if own := imagesProgram("pdsh"); own != "" {
			err = syscall.Exec(own, append([]string{own}, args...), os.Environ())
		}
		return 1, err
	}
	code, err := s.runOnAll(hosts, script, os.Stdout, os.Stderr)
	if !largest && err == nil {
		code = 0
	}
	return code, err
}

// parsePDSH returns in largest whether the largest exit code is asked for.
func (s *Shell) parsePDSH(args []string) (hosts []string, script string, largest bool, err error) {
	const usage = "usage: pdsh [-S] -w HOST,HOST... COMMAND"
	flags, words := getopt(args, "fwRlt")
	for _, f := range flags {
		switch f.letter {
		case 'S':
			largest = true
		case 'w':
			hosts = append(hosts, strings.FieldsFunc(f.value, func(r rune) bool { return r == ',' })...)
		case 'f', 'R', 'l', 't': // All hosts run at once, over the remote shell, as the container's user.
		default:
			return nil, "", false, fmt.Errorf("-%c is not supported by gpujob's pdsh; %s", f.letter, usage)
		}
	}
	if len(hosts) == 0 || len(words) == 0 {
		return nil, "", false, errors.New(usage)
	}
	for _, host := range hosts {
		if _, ok := s.RankOf(host); !ok {
			return nil, "", false, notInJob(host)
		}
	}
	return hosts, strings.Join(words, " "), largest, nil
}

// runOnAll returns the largest exit code.
func (s *Shell) runOnAll(hosts []string, script string, stdout, stderr io.Writer) (int, error) {
	codes, errs := make([]int, len(hosts)), make([]error, len(hosts))
	var running sync.WaitGroup
	var output sync.Mutex
	for i, host := range hosts {
		labelled := func(to io.Writer) io.WriteCloser {
			reader, writer := io.Pipe()
			running.Go(func() { copyLines(to, reader, host+": ", &output) })
			return writer
		}
		out, errOut := labelled(stdout), labelled(stderr)
		cmd := Command{
			Script: strings.NewReplacer("%%", "%", "%n", strconv.Itoa(i), "%h", host).Replace(script),
			Stdout: out, Stderr: errOut, Signals: Signals(),
		}
		running.Go(func() {
			if codes[i], errs[i] = s.Run(context.Background(), host, cmd); errs[i] != nil {
				codes[i] = sshFailed
			}
			_, _ = out.Close(), errOut.Close()
		})
	}
	running.Wait()
	return slices.Max(codes), errors.Join(errs...)
}

// copyLines cuts a line that outgrows its buffer, as a progress bar does.
func copyLines(to io.Writer, from io.Reader, label string, lock *sync.Mutex) {
	for lines := bufio.NewReaderSize(from, 16<<10); ; {
		line, err := lines.ReadSlice('\n')
		if len(line) > 0 {
			lock.Lock()
			fmt.Fprintf(to, "%s%s\n", label, bytes.TrimSuffix(line, []byte("\n")))
			lock.Unlock()
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}
