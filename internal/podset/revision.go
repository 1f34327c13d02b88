package podset

import (
	"encoding/json"
	"fmt"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// meaningfulWhenEmpty are the fields of a pod where {} differs from absence.
var meaningfulWhenEmpty = map[string]bool{
	"emptyDir": true, "labelSelector": true, "namespaceSelector": true, "selector": true,
}

// Revision digests the fields whose change replaces the workers. It is stored
// with running jobs, so it must never change for a given spec: empty values are
// left out, lest a field that the Go types gain restart every job.
func Revision(job *v1alpha1.GPUJob) (string, error) {
	if err := job.Spec.DecodeError(); err != nil {
		return "", err
	}
	fields := map[string]any{
		"gpus": job.Spec.GPUs, "workers": max(job.Spec.Workers, 1), "gpuSelector": job.Spec.GPUSelector, "template": job.Spec.Template,
		"topology": job.Spec.Topology, "roles": job.Spec.Roles,
	}
	if job.Spec.RemoteShell {
		fields["remoteShell"] = true
	}
	if job.Spec.Code != "" {
		fields["code"] = job.Spec.Code
	}
	typed, err := json.Marshal(fields)
	if err != nil {
		return "", fmt.Errorf("encoding the spec: %w", err)
	}
	var tree any
	if err := utiljson.Unmarshal(typed, &tree); err != nil {
		return "", fmt.Errorf("decoding the spec: %w", err)
	}
	prune(tree)
	sorted, err := json.Marshal(tree)
	return digest(string(sorted), 16), err
}

// prune removes nulls, empty lists and empty objects, and reports whether nothing is left.
func prune(value any) (empty bool) {
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			if prune(child) && (child == nil || !meaningfulWhenEmpty[key]) {
				delete(value, key)
			}
		}
		return len(value) == 0
	case []any:
		for _, child := range value {
			prune(child)
		}
		return len(value) == 0
	}
	return value == nil
}
