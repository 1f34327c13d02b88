//go:build e2e

package e2e

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCodeOfThreePartsRunsInAGangAsAnyUserUnderTheRestrictedProfile(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	kubectl(t, "label", "namespace", u.namespace, "pod-security.kubernetes.io/enforce=restricted")
	dir, weights := t.TempDir(), make([]byte, 5<<19)
	_, err := rand.Read(weights)
	must(t, err)
	must(t, os.Mkdir(filepath.Join(dir, "lib"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "lib/weights"), weights, 0o600))
	must(t, os.Symlink("lib/weights", filepath.Join(dir, "link")))
	must(t, os.WriteFile(filepath.Join(dir, "run.sh"), []byte("#!/bin/sh\nset -e\ntouch lib/output\necho $(stat -c '%a %u' lib lib/weights run.sh) $(sha256sum link)\n"), 0o700))

	run := []string{"run", "--image", image, "--code", dir, "--workers", "2"}
	refused := u.gpujob(append(run, "--dry-run=server", "--", "./run.sh")...)
	refused.exits(0)
	must(t, contains(refused.stderr.String(), "warning:", "PodSecurity", "--restricted"))

	got := u.gpujob(append(run, "--restricted=4321", "--follow", "--", "./run.sh")...).exits(0)
	if want := fmt.Sprintf("700 4321 600 4321 700 4321 %x link", sha256.Sum256(weights)); strings.Count(got, want) != 2 {
		t.Errorf("want each rank to print %q, got\n%s", want, got)
	}
}
