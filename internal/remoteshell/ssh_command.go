//go:build unix

package remoteshell

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// sshFailed is OpenSSH's exit code for its own errors.
const sshFailed = 255

// sshArgs is what counts of OpenSSH's command line. Users, ports, keys and most options mean nothing here.
type sshArgs struct {
	host, script   string
	quiet, noStdin bool
	wait           time.Duration
	// unsupported is a flag that asks for more than a command.
	unsupported byte
}

func parseSSH(args []string) (parsed sshArgs) {
	flags, args := getopt(args, sshFlagsWithValues)
	if len(args) > 0 {
		parsed.host = args[0][strings.LastIndex(args[0], "@")+1:]
		more, words := getopt(args[1:], sshFlagsWithValues)
		flags, parsed.script = append(flags, more...), strings.Join(words, " ")
	}
	for _, f := range flags {
		switch f.letter {
		case 'n':
			parsed.noStdin = true
		case 'q':
			parsed.quiet = true
		case 'o':
			if value, ok := strings.CutPrefix(strings.ToLower(f.value), "connecttimeout"); ok {
				seconds, _ := strconv.ParseUint(strings.Trim(value, "= s"), 10, 31) // Anything else is the default.
				parsed.wait = time.Duration(seconds) * time.Second
			}
		case 'D', 'f', 'G', 'J', 'L', 'N', 'O', 'R', 's', 'W', 'w':
			parsed.unsupported = f.letter
		}
	}
	return parsed
}

const sshFlagsWithValues = "BbcDEeFIiJLlmOoPpQRSWw"

type flag struct {
	letter byte
	value  string
}

// getopt reads flags up to the first other word. Unlike package flag, it takes letters that it has not been told of.
func getopt(args []string, withValues string) (flags []flag, rest []string) {
	for len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-' {
		letters := args[0][1:]
		if args = args[1:]; letters == "-" {
			break
		}
		for letters != "" {
			f := flag{letter: letters[0]}
			if letters = letters[1:]; strings.IndexByte(withValues, f.letter) >= 0 {
				if f.value, letters = letters, ""; f.value == "" && len(args) > 0 {
					f.value, args = args[0], args[1:]
				}
			}
			flags = append(flags, f)
		}
	}
	return flags, args
}

// SSH is the command ssh. For a host outside the job it becomes the image's own, which it hides, so that git still works.
func (s *Shell) SSH(args []string) (int, error) {
	parsed := parseSSH(args)
	host, ours := s.podNamed(parsed.host)
	switch {
	case !ours:
		if own := imagesProgram("ssh"); own != "" {
			return sshFailed, syscall.Exec(own, append([]string{own}, args...), os.Environ())
		}
		if parsed.host == "" {
			return sshFailed, errors.New("usage: ssh HOST [COMMAND...]; this is gpujob's remote shell, for the hosts in " + HostfilePath)
		}
		return sshFailed, fmt.Errorf("%q is no pod of this job (see %s), and the image has no ssh for other hosts", parsed.host, HostfilePath)
	case parsed.unsupported != 0:
		return sshFailed, fmt.Errorf("-%c is not supported: gpujob's remote shell only runs commands", parsed.unsupported)
	}
	cmd := Command{Script: parsed.script, Stdout: os.Stdout, Stderr: os.Stderr, Signals: Signals(), Wait: parsed.wait}
	if !parsed.noStdin {
		cmd.Stdin = os.Stdin
	}
	code, err := s.Run(context.Background(), host, cmd)
	if err != nil && parsed.quiet {
		return sshFailed, nil
	} else if err != nil {
		return sshFailed, err
	}
	return code, nil
}

// podNamed also knows what scripts get from the hostname command: this pod's name, and any pod's address.
func (s *Shell) podNamed(host string) (string, bool) {
	if _, ok := s.RankOf(host); ok {
		return host, true
	}
	if own, _ := os.Hostname(); host == own {
		return "localhost", true
	}
	if net.ParseIP(host) != nil {
		names, _ := net.LookupAddr(host) // An address with no name is not ours.
		for _, name := range names {
			if pod, ok := s.podNamed(name); ok {
				return pod, true
			}
		}
	}
	return "", false
}

// imagesProgram finds a program on PATH that is not this one.
func imagesProgram(name string) string {
	self, err := os.Stat("/proc/self/exe")
	if err != nil {
		return ""
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path, _ := exec.LookPath(filepath.Join(dir, name))
		if file, err := os.Stat(path); err == nil && filepath.IsAbs(dir) && !os.SameFile(file, self) {
			return path
		}
	}
	return ""
}
