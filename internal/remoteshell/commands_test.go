//go:build unix

package remoteshell

import (
	"net"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestParseSSH(t *testing.T) {
	for line, want := range map[string]sshArgs{
		"-x h orted -mca a b":                          {host: "h", script: "orted -mca a b"},
		"-o PasswordAuthentication=no -p 22 h ls -l":   {host: "h", script: "ls -l"},
		"-2 -a -qnlroot me@h -oConnectTimeout=3 -- -a": {host: "h", script: "-a", quiet: true, noStdin: true, wait: 3 * time.Second},
		"-L 1:a:2 h": {host: "h", unsupported: 'L'},
		"-p":         {},
	} {
		if got := parseSSH(strings.Fields(line)); got != want {
			t.Errorf("%s: got %+v", line, got)
		}
	}
}

func TestPDSHAsDeepSpeedCallsIt(t *testing.T) {
	s := &Shell{Job: Job{Service: "j", Sets: []Set{{Workers: 3}}, WaitSeconds: 60}, Key: NewKey(), Dir: t.TempDir()}
	for rank := range 3 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		s.Addresses = append(s.Addresses, listener.Addr().String())
		go (&Shell{Job: s.Job, Key: s.Key, Rank: rank}).Serve(listener)
	}
	hosts, script, largest, err := s.parsePDSH([]string{"-S", "-f", "1024", "-w", "j-1.j,j-2.j", "export A=b;", "echo -n $A %n %h 5%%;", "exit $((4 - %n))"})
	if err != nil || !largest {
		t.Fatal(largest, err)
	}
	var output strings.Builder
	code, err := s.runOnAll(hosts, script, &output, &output)
	if got := slices.Sorted(strings.Lines(output.String())); code != 4 || err != nil || !slices.Equal(got, []string{"j-1.j: b 0 j-1.j 5%\n", "j-2.j: b 1 j-2.j 5%\n"}) {
		t.Errorf("got %d, %v and %q", code, err, got)
	}
	for line, want := range map[string]string{"-w j-3 ls": "no pod of this job", "-a ls": "-a is not supported", "-w j-1": "usage"} {
		if _, _, _, err := s.parsePDSH(strings.Fields(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", line, err)
		}
	}
}
