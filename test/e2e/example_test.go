//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// applyExample applies a file of examples/ with its jobs changed, and returns the first one's name.
func (u *user) applyExample(file string, options ...option) string {
	u.t.Helper()
	data, err := os.ReadFile(examples + file)
	must(u.t, err)
	u.kubectl("apply", "--dry-run=server", "-f", examples+file)
	var all []*v1alpha1.GPUJob
	for document := range strings.SplitSeq(string(data), "\n---\n") {
		var object metav1.PartialObjectMetadata
		must(u.t, yaml.Unmarshal([]byte(document), &object))
		if object.Kind == "GPUJob" {
			all = append(all, &v1alpha1.GPUJob{})
			must(u.t, yaml.UnmarshalStrict([]byte(document), all[len(all)-1]))
			continue
		}
		if object.Kind == "PersistentVolumeClaim" {
			u.provideVolume(object.Name) // First, or the default class would make a volume that the nodes do not share.
		}
		u.apply(document)
	}
	for _, job := range all {
		u.create(job, options...)
	}
	return all[0].Name
}

// provideVolume binds a claim to a folder that both workers share.
func (u *user) provideVolume(claim string) {
	u.t.Helper()
	volume := u.namespace + "-" + claim
	u.t.Cleanup(func() { kubectl(u.t, "delete", "persistentvolume", volume, "--wait=false") })
	u.apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: ` + volume + `}, spec: {
  capacity: {storage: 1Gi}, accessModes: [ReadWriteMany],
  claimRef: {namespace: ` + u.namespace + `, name: ` + claim + `},
  hostPath: {path: ` + sharedDir + "/" + volume + `, type: DirectoryOrCreate}}}`)
}

// Their images are gigabytes, so a shell stands in for the programs. make test-programs runs the real ones.
func TestEveryExampleStarts(t *testing.T) {
	files, err := filepath.Glob(examples + "*.yaml")
	if err != nil || len(files) == 0 {
		t.Fatalf("no examples: %v", err)
	}
	u := newSoleUser(t)
	for _, file := range files {
		name := u.applyExample(filepath.Base(file), inEachTemplate(func(template *corev1.PodTemplateSpec) {
			main := &template.Spec.Containers[0]
			main.Image, main.ImagePullPolicy, main.Command = image, corev1.PullIfNotPresent, shell("", idle).Command
		}))
		u.checkGPUs(u.awaitRunning(name))
		u.kubectl("delete", "gpujobs", "--all")
	}
}
