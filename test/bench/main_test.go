package main

import (
	"strings"
	"testing"
)

func TestBadFlagsAreNamed(t *testing.T) {
	for arg, want := range map[string]string{
		"-workloads=table,storm": `-workloads: no "storm"`,
		"-systems=slurm":         `-systems: no "slurm"`,
		"-controller=/no/such":   "-controller: ",
		"-burst-jobs=0":          "-burst-jobs must be at least 1",
		"-pods=10":               "-pods must be at least",
		"-gang-workers=513":      "-gang-workers must be at most 512",
		"-sweep-nodes=-1":        "-sweep-nodes must not be negative",
		"-dependencies-stages=1": "-dependencies-stages must be at least 2",
		"-dependencies-jobs=257": "-dependencies-jobs must be at most 256",
		"burst":                  `unexpected argument "burst"`,
	} {
		if _, err := parse([]string{arg}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %s", arg, err, want)
		}
	}
}
