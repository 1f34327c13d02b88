package slurm

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	hostlistItem = regexp.MustCompile(`(?:\[[^\]]*\]|[^,\s])+`)
	hostRange    = regexp.MustCompile(`^(\d{1,9})(?:-(\d{1,9}))?$`)
	numberedHost = regexp.MustCompile(`^(.*\D)(0|[1-9]\d{0,8})$`)
)

// ExpandHosts turns gpu-[01-02,7],login into its names.
func ExpandHosts(list string) (hosts []string, err error) {
	for _, item := range hostlistItem.FindAllString(list, -1) {
		if hosts, err = appendHosts(hosts, item); err != nil {
			return nil, fmt.Errorf("%q is not a list of hosts: %w", list, err)
		}
	}
	return hosts, nil
}

func appendHosts(hosts []string, item string) (_ []string, err error) {
	prefix, rest, opened := strings.Cut(item, "[")
	ranges, suffix, closed := strings.Cut(rest, "]")
	switch {
	case opened != closed || strings.Contains(prefix, "]"):
		return nil, fmt.Errorf("the brackets of %s do not match", item)
	case len(hosts) >= maxCount:
		return nil, fmt.Errorf("it has more than %d names", maxCount)
	case !opened:
		return append(hosts, item), nil
	}
	for part := range strings.SplitSeq(ranges, ",") {
		m := hostRange.FindStringSubmatch(part)
		if m == nil {
			return nil, fmt.Errorf("%q is not a number or a range", part)
		}
		first, _ := strconv.Atoi(m[1]) // They are a few digits.
		last := first
		if m[2] != "" {
			last, _ = strconv.Atoi(m[2])
		}
		if last < first {
			return nil, fmt.Errorf("%s runs backwards", part)
		}
		for n := first; n <= last; n++ {
			if hosts, err = appendHosts(hosts, fmt.Sprintf("%s%0*d%s", prefix, len(m[1]), n, suffix)); err != nil {
				return nil, err
			}
		}
	}
	return hosts, nil
}

// CompressHosts reverses ExpandHosts. Brackets come only at the end of a name, since JAX reads nothing after them.
func CompressHosts(hosts []string) string {
	var items []string
	for len(hosts) > 0 {
		n, item := 1, hosts[0]
		if m := numberedHost.FindStringSubmatch(item); m != nil {
			first, _ := strconv.Atoi(m[2])
			for n < len(hosts) && hosts[n] == m[1]+strconv.Itoa(first+n) {
				n++
			}
			if n > 1 {
				item = fmt.Sprintf("%s[%d-%d]", m[1], first, first+n-1)
			}
		}
		items, hosts = append(items, item), hosts[n:]
	}
	return strings.Join(items, ",")
}
