package slurm

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func expect(t *testing.T, input string, got any, err error, want string) {
	t.Helper()
	if words, isError := strings.CutPrefix(want, "error: "); isError {
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q: got %v and %v, want an error with %q", input, got, err, words)
		}
	} else if err != nil || fmt.Sprint(got) != want {
		t.Errorf("%q:\n got %v, %v\nwant %s", input, got, err, want)
	}
}

func TestDirectivesAreReadInEverySpelling(t *testing.T) {
	for text, want := range map[string]string{
		"#SBATCH -N2":                             "[--nodes=2 (line 2)]",
		"#SBATCH\t-N 2\t# two":                    "[--nodes=2 (line 2)]",
		"#SBATCH --nodes 2#two":                   "[--nodes=2 (line 2)]",
		"#SBATCH--nodes=2":                        "[--nodes=2 (line 2)]",
		"#SBATCH -HOc4 --exclusive -k":            "[--hold (line 2) --overcommit (line 2) --cpus-per-task=4 (line 2) --exclusive (line 2) --no-kill (line 2)]",
		"#SBATCH --job=a --tasks-per-node=2":      "[--job-name=a (line 2) --ntasks-per-node=2 (line 2)]",
		`#SBATCH -J "it's #1" --comment=a\ b`:     "[--job-name=it's #1 (line 2) --comment=a b (line 2)]",
		"#SBATCH -n 1 # don't":                    "[--ntasks=1 (line 2)]",
		"\n# a\n  # b\n#SBATCH\n#SBATCH -n1\r\nx": "[--ntasks=1 (line 6)]",
		"##SBATCH -N2\n# SBATCH -N3":              "[]",
		"set -e\n#SBATCH -N2":                     "[]",
		"#SBATCH --node=2":                        "error: line 2: --node could be --nodes or",
		"#SBATCH --nodez=2":                       "error: --nodez is not an option",
		"#SBATCH –nodes=2":                        `error: "–nodes=2" is not an option`,
		"#SBATCH -J my job":                       `error: "job" is not an option`,
		"#SBATCH --nodes":                         "error: needs a value",
		"#SBATCH --hold=1":                        "error: takes no value",
		"#SBATCH -J 'a":                           "error: not closed",
		"#SBATCH -N2 \\":                          "error: backslash",
		"#SBATCH hetjob":                          "error: heterogeneous",
		"#PBS -l nodes=2":                         "error: PBS",
		"\n# caf\xe9":                             "error: line 3 is not UTF-8",
		strings.Repeat("#", MaxScriptBytes):       "error: larger than 100 KiB",
	} {
		var got Settings
		script, err := ParseScript("#!/bin/bash\n" + text + "\n")
		if err == nil {
			got = script.Settings
		}
		expect(t, text[:min(len(text), 50)], got, err, want)
	}
	_, err := ParseScript("kind: Job\n")
	expect(t, "YAML", nil, err, "error: #!/bin/bash")
}

func TestWhatWillFailInAScriptIsNotedOnce(t *testing.T) {
	script, err := ParseScript(`#!/bin/bash
module load cuda
module load gcc
#SBATCH -N2
# sbatch again.sh
echo "not a module at all"
nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
srun -N $n --mpi=none --label \
    --container-image=x python a.py --pty
trap 'x; scontrol requeue 1' USR1
next=$(sbatch b.sh)
srun $FLAGS --pty`)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{"#SBATCH on line 4", "line 2: module", "line 8: srun will fail: --container-image", "line 10: scontrol", "line 11: sbatch"}
	if !slices.EqualFunc(script.Notes, want, strings.Contains) {
		t.Errorf("got %q, want %q", script.Notes, want)
	}
}

func TestHostListsExpand(t *testing.T) {
	for list, want := range map[string]string{
		"a":                   "[a]",
		"gpu-[08-10,3],login": "[gpu-08 gpu-09 gpu-10 gpu-3 login]",
		"r[1-2]n[1-2].x b":    "[r1n1.x r1n2.x r2n1.x r2n2.x b]",
		"a[2-1]":              "error: backwards",
		"a[1":                 "error: brackets",
		"a[x]":                "error: not a number",
		"a[0-999999999]":      "error: more than",
	} {
		got, err := ExpandHosts(list)
		expect(t, list, got, err, want)
	}
	expect(t, "compress", CompressHosts([]string{"j-9", "j-10", "j-12", "n01", "n02"}), nil, "j-[9-10],j-12,n01,n02")
}

func TestCompressedHostsExpandToThemselves(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var hosts []string
		for n := range 12 {
			if random.IntN(3) > 0 {
				hosts = append(hosts, fmt.Sprint([]string{"a1-", "a1-", "a1-", "b0", "c"}[random.IntN(5)], n))
			}
		}
		got, err := ExpandHosts(CompressHosts(hosts))
		expect(t, CompressHosts(hosts), got, err, fmt.Sprint(hosts))
	}
}
