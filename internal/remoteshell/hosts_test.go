package remoteshell

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestHostfile(t *testing.T) {
	for sets, want := range map[string]string{
		`{"workers":1,"gpus":4}`: "localhost slots=4\n",
		`{"workers":2}`:          "j-0.j slots=1\nj-1.j slots=1\n",
		`{"workers":1},{"workers":2,"gpus":8},{"workers":1},{"workers":1,"gpus":2}`: "j-1.j slots=8\nj-2.j slots=8\nj-4.j slots=2\n",
	} {
		dir := t.TempDir()
		err := Install(dir, `{"version":1,"service":"j","sets":[`+sets+`]}`, "0", "1")
		if got, _ := os.ReadFile(filepath.Join(dir, Hostfile)); err != nil || string(got) != want {
			t.Errorf("%s: got %q, %v", sets, got, err)
		}
	}
	if err := Install(t.TempDir(), `{"version":2}`, "0", "1"); err == nil || !strings.Contains(err.Error(), "--init-image") {
		t.Errorf("a later version: got %v", err)
	}
}

func TestRankOf(t *testing.T) {
	s := &Shell{Job: Job{Service: "j", Sets: []Set{{Workers: 3}}}, Rank: 1}
	for host, want := range map[string]int{
		"j-2": 2, "j-2.j": 2, "J-0.j.ns.svc.cluster.local.": 0, "localhost": 1, "::1": 1,
		"j-3": -1, "j--1": -1, "j": -1, "2": -1, "k-0.k": -1, "": -1,
	} {
		if rank, ok := s.RankOf(host); ok != (want >= 0) || ok && rank != want {
			t.Errorf("%q: got %d, %t", host, rank, ok)
		}
	}
}

func TestAddresses(t *testing.T) {
	s := &Shell{Job: Job{Service: "j", Sets: []Set{{Workers: 2}, {Workers: 2, HostNetwork: true}}}}
	s.Domain = searchDomain("search ns.svc.corp.test svc.corp.test\noptions ndots:5\n", "ns")
	if own, other := s.address(0), s.address(1); own != "127.0.0.1:2622" || other != "j-1.j.ns.svc.corp.test.:2622" {
		t.Errorf("got %s and %s", own, other)
	}
	first, second := s.port(2), s.port(3)
	if s.Attempt++; first == second || first == s.port(2) {
		t.Errorf("on the node's network, two ranks have the ports %s and %s, and the next attempt %s", first, second, s.port(2))
	}
}
