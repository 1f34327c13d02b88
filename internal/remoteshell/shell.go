// Package remoteshell lets the pods of a job run commands in each other, over SSH.
//
// Its rule is that both ends prove that they have the job's key, and that a command runs in the rank and
// attempt that it was meant for, whatever a stale DNS answer says. It imports nothing of Kubernetes, which keeps gpujob-init small.
package remoteshell

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// Where the GPU container has the remote shell.
const (
	BinDir = "/gpujob/bin"
	// Dir has the files that Install writes.
	Dir    = "/gpujob/shell"
	KeyDir = "/gpujob/key"
	// HostfilePath shows the Hostfile of Dir.
	HostfilePath = "/gpujob/hostfile"
)

// The files of Dir.
const (
	Hostfile = "hostfile"
	// HydraHostfile has the same hosts, as MPICH spells them.
	HydraHostfile = "hostfile.hydra"
	// ResolvConf is the pod's own, with which a worker's short name resolves too.
	ResolvConf = "resolv.conf"
	configFile = "config.json"
	// stoppingFile exists once the pod has been told to stop.
	stoppingFile = "stopping"
)

// Version numbers the format of Job.
const Version = 1

// Job is what the controller tells each pod. Its size does not grow with the number of workers.
type Job struct {
	Version   int    `json:"version"`
	Namespace string `json:"namespace"`
	Service   string `json:"service"`
	Sets      []Set  `json:"sets"`
	// WaitSeconds is how long another pod may take to start.
	WaitSeconds int64 `json:"waitSeconds"`
}

// Set is the top-level workers, or a role.
type Set struct {
	Workers      int   `json:"workers"`
	GPUs         int   `json:"gpus"`
	GraceSeconds int64 `json:"graceSeconds"`
	HostNetwork  bool  `json:"hostNetwork,omitempty"`
}

// Shell is the remote shell as one pod has it.
type Shell struct {
	Job
	Rank    int `json:"rank"`
	Attempt int `json:"attempt"`
	// Domain completes a host's name, so that a lookup is one query. It is empty if the pod does not use the cluster's DNS.
	Domain string `json:"domain,omitempty"`

	Key []byte `json:"-"`
	Dir string `json:"-"`
	// Addresses, by rank, replace the names and ports in tests.
	Addresses []string `json:"-"`
}

// Install writes the files of Dir, given a Job as JSON and the pod's rank and attempt.
func Install(dir, job, rank, attempt string) error {
	s := &Shell{}
	var rankErr, attemptErr error
	s.Rank, rankErr = strconv.Atoi(rank)
	s.Attempt, attemptErr = strconv.Atoi(attempt)
	if err := errors.Join(json.Unmarshal([]byte(job), &s.Job), rankErr, attemptErr); err != nil {
		return fmt.Errorf("reading the job's description: %w", err)
	}
	if s.Version != Version {
		return fmt.Errorf("the job's description has version %d, and this program reads %d: the controller and its --init-image must be of one release", s.Version, Version)
	}
	resolvConf, _ := os.ReadFile("/etc/resolv.conf") // Without it there is no domain.
	s.Domain = searchDomain(string(resolvConf), s.Namespace)

	var plain, hydra strings.Builder
	for _, host := range s.Hosts() {
		fmt.Fprintf(&plain, "%s slots=%d\n", host.Name, host.Slots)
		fmt.Fprintf(&hydra, "%s:%d\n", host.Name, host.Slots)
	}
	config, err := json.Marshal(s)
	write := func(name, text string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644) }
	return errors.Join(err, write(configFile, string(config)), write(Hostfile, plain.String()), write(HydraHostfile, hydra.String()),
		write(ResolvConf, s.searchingService(string(resolvConf))))
}

var searchLine = regexp.MustCompile(`(?m)^search .*`)

// searchingService adds the domain of the job's Service to those that a resolv.conf searches.
func (s *Shell) searchingService(resolvConf string) string {
	if s.Domain == "" || s.count() == 1 {
		return resolvConf
	}
	return searchLine.ReplaceAllStringFunc(resolvConf, func(line string) string {
		return "search " + s.Service + strings.TrimSuffix(s.Domain, ".") + strings.TrimPrefix(line, "search")
	})
}

// searchDomain finds the namespace's domain, whose end only the kubelet knows.
func searchDomain(resolvConf, namespace string) string {
	for _, word := range strings.Fields(resolvConf) {
		if strings.HasPrefix(word, namespace+".svc.") {
			return "." + strings.TrimSuffix(word, ".") + "."
		}
	}
	return ""
}

// Load returns the shell of the pod that it runs in.
func Load() (*Shell, error) {
	s := &Shell{Dir: Dir}
	config, err := os.ReadFile(filepath.Join(Dir, configFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("this container has no remote shell: it is in the GPU container of a job with remoteShell: true")
	}
	if err == nil {
		err = json.Unmarshal(config, s)
	}
	if err == nil {
		s.Key, err = os.ReadFile(filepath.Join(KeyDir, KeyFile))
	}
	if err == nil && len(s.Key) != keySize {
		err = fmt.Errorf("the job's key has %d bytes and needs %d", len(s.Key), keySize)
	}
	if err != nil {
		return nil, fmt.Errorf("loading the remote shell: %w", err)
	}
	return s, nil
}
