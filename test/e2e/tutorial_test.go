//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var codeBlock = regexp.MustCompile("(?s)```(sh|console)\n(.*?)```")

// The page's sh blocks must succeed. In a console block each command must print the lines below it, in their order.
func TestTutorialRunsAsWritten(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	page, err := os.ReadFile("../../docs/tutorial.md")
	must(t, err)
	home, kubeconfig := t.TempDir(), filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(kubeconfig, []byte(kubectl(t, "config", "view", "--minify", "--raw")), 0o600))
	kubectl(t, "--kubeconfig", kubeconfig, "config", "set-context", "--current", "--namespace", u.namespace)
	typed := func(script string) string {
		t.Helper()
		p := command(t, "bash", "-c", "exec 2>&1; "+script)
		p.cmd.Dir, p.cmd.Env = home, append(os.Environ(), "KUBECONFIG="+kubeconfig)
		return p.exits(0)
	}

	commands := 0
	for _, block := range codeBlock.FindAllStringSubmatch(string(page), -1) {
		if block[1] == "sh" {
			typed("set -e\n" + block[2])
			continue
		}
		for _, step := range strings.Split("\n"+strings.TrimSpace(block[2]), "\n$ ")[1:] {
			lines := strings.Split(step, "\n")
			var wanted []string
			for _, line := range lines[1:] {
				wanted = append(wanted, "^"+strings.NewReplacer(" … ", " .*", "…", ".*").Replace(regexp.QuoteMeta(line))+"$")
			}
			if got := typed(lines[0]); !regexp.MustCompile("(?m)" + strings.Join(wanted, "(?s:.*)")).MatchString(got) {
				t.Fatalf("the page has\n$ %s\nand it printed\n%s", step, got)
			}
			commands++
		}
	}
	if commands < 10 {
		t.Fatalf("only %d commands were found in the page", commands)
	}

	u.gpujob("delete", "--all").exits(0)
	u.awaitNo("secrets")
}
