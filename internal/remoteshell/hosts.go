package remoteshell

import (
	"fmt"
	"hash/crc32"
	"net"
	"slices"
	"strconv"
	"strings"
)

// Port is the server's, unless the pod is on its node's network.
const Port = 2622

// Host is a pod of the job.
type Host struct {
	// Name resolves in all of the job's pods.
	Name        string
	Rank, Slots int
}

// Hosts returns the lines of the hostfile: the pods with GPUs in rank order, or all with one slot if none has any.
func (j Job) Hosts() []Host {
	anyGPUs := slices.ContainsFunc(j.Sets, func(set Set) bool { return set.GPUs > 0 })
	var hosts []Host
	for rank := range j.count() {
		if gpus := j.setOf(rank).GPUs; gpus > 0 || !anyGPUs {
			hosts = append(hosts, Host{Name: j.name(rank), Rank: rank, Slots: max(gpus, 1)})
		}
	}
	return hosts
}

func (j Job) count() (pods int) {
	for _, set := range j.Sets {
		pods += set.Workers
	}
	return pods
}

func (j Job) setOf(rank int) Set {
	for _, set := range j.Sets {
		if rank -= set.Workers; rank < 0 {
			return set
		}
	}
	return Set{}
}

// name is podset.Address, but for a job of one pod, which has no Service.
func (j Job) name(rank int) string {
	if j.count() == 1 {
		return "localhost"
	}
	return fmt.Sprintf("%s-%d.%s", j.Service, rank, j.Service)
}

// RankOf finds the pod that a name means, also one that is not in the hostfile. Launchers shorten and lengthen names.
func (s *Shell) RankOf(host string) (rank int, ok bool) {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	if host == "localhost" || net.ParseIP(host).IsLoopback() {
		return s.Rank, true
	}
	short, _, _ := strings.Cut(host, ".")
	number, isOurs := strings.CutPrefix(short, s.Service+"-")
	rank, err := strconv.Atoi(number)
	return rank, isOurs && err == nil && rank >= 0 && rank < s.count()
}

// port differs by job and rank where pods share their node's ports, and by attempt so that a clash does not repeat.
// It stays above the ports of Kubernetes itself, and below the rendezvous ports.
func (s *Shell) port(rank int) string {
	if !s.setOf(rank).HostNetwork {
		return strconv.Itoa(Port)
	}
	return strconv.Itoa(11000 + int(crc32.ChecksumIEEE(fmt.Append(nil, s.Service, s.Attempt))%8000) + rank)
}

func (s *Shell) address(rank int) string {
	switch {
	case s.Addresses != nil:
		return s.Addresses[rank]
	case rank == s.Rank:
		return net.JoinHostPort("127.0.0.1", s.port(rank))
	}
	return net.JoinHostPort(s.name(rank)+s.Domain, s.port(rank))
}

func notInJob(host string) error {
	return fmt.Errorf("%q is no pod of this job; see %s", host, HostfilePath)
}
