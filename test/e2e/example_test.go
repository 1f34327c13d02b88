//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// applyExample applies a file of examples/ with its job changed, and returns the job's name.
func (u *user) applyExample(file string, options ...option) string {
	u.t.Helper()
	data, err := os.ReadFile(examples + file)
	must(u.t, err)
	u.kubectl("apply", "--dry-run=server", "-f", examples+file)
	first, rest, _ := strings.Cut(string(data), "\n---\n")
	if rest != "" {
		u.apply(rest)
	}
	if strings.Contains(rest, "kind: PersistentVolumeClaim") {
		u.provideVolume("checkpoints")
	}
	job := &v1alpha1.GPUJob{}
	must(u.t, yaml.UnmarshalStrict([]byte(first), job))
	u.create(job, options...)
	return job.Name
}

// provideVolume binds a claim to a folder that both workers share.
func (u *user) provideVolume(claim string) {
	u.t.Helper()
	u.t.Cleanup(func() { kubectl(u.t, "delete", "persistentvolume", u.namespace, "--wait=false") })
	u.apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: ` + u.namespace + `}, spec: {
  capacity: {storage: 1Gi}, accessModes: [ReadWriteMany],
  claimRef: {namespace: ` + u.namespace + `, name: ` + claim + `},
  hostPath: {path: ` + sharedDir + "/" + u.namespace + `, type: DirectoryOrCreate}}}`)
}

// Their images are gigabytes, so a shell stands in for the programs. make test-programs runs the real ones.
func TestEveryExampleStarts(t *testing.T) {
	files, err := filepath.Glob(examples + "*.yaml")
	if err != nil || len(files) == 0 {
		t.Fatalf("no examples: %v", err)
	}
	u := newSoleUser(t)
	for _, file := range files {
		name := u.applyExample(filepath.Base(file), func(spec *v1alpha1.GPUJobSpec) {
			main := &spec.Template.Spec.Containers[0]
			main.Image, main.ImagePullPolicy, main.Command = image, corev1.PullIfNotPresent, shell("", idle).Command
		})
		u.checkGPUs(u.awaitRunning(name))
		u.kubectl("delete", "gpujob", name)
	}
}
