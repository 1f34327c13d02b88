//go:build unix

package runner

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/gpujob/gpujob/internal/slurm"
)

// Scontrol turns a list of hosts into names, or back. Its words may be shortened, as in Slurm.
func Scontrol(args []string) (int, error) {
	is := func(i int, word string, least int) bool {
		return len(args) > i && len(args[i]) >= least && strings.HasPrefix(word, strings.ToLower(args[i]))
	}
	if !is(0, "show", 3) || !is(1, "hostnames", 5) && !is(1, "hostlist", 5) || len(args) > 3 {
		return 1, errors.New("gpujob's has only 'show hostnames [LIST]' and 'show hostlist LIST'")
	}
	list := os.Getenv("SLURM_JOB_NODELIST")
	if len(args) == 3 {
		list = args[2]
	}
	hosts, err := slurm.ExpandHosts(list)
	switch {
	case err != nil:
		return 1, err
	case len(hosts) == 0:
		return 1, errors.New("the list of hosts is empty")
	case is(1, "hostlist", 5):
		fmt.Println(slurm.CompressHosts(hosts))
	default:
		fmt.Println(strings.Join(hosts, "\n"))
	}
	return 0, nil
}
