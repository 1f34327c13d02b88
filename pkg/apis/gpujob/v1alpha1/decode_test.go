package v1alpha1

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
)

func jobJSON(pod string) string {
	return `{"spec":{"gpus":2,"suspend":true,"template":{"spec":{` + pod + `}}}}`
}

func decode[T any](t *testing.T, data string) *T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(data), &value); err != nil {
		t.Fatal(err)
	}
	return &value
}

// quantityFields has a pod with a quantity in each kind of place, by the field's path.
var quantityFields = map[string]string{
	"containers[1].resources.limits.cpu":       `"containers":[{},{"resources":{"limits":{"cpu":%s}}}]`,
	"containers[0].resources.limits.memory":    `"containers":[{"resources":{"limits":{"memory":%s,"memory":"1"}}}]`,
	"initContainers[0].resources.requests.cpu": `"initContainers":[{"resources":{"requests":{"cpu":%s}}}]`,
	"ephemeralContainers[0].resources.limits":  `"ephemeralContainers":[{"resources":{"limits":{"cpu":%s}}}]`,
	"resources.requests.memory":                `"resources":{"requests":{"memory":%s}}`,
	"overhead.cpu":                             `"overhead":{"cpu":%s}`,
	"volumes[0].emptyDir.sizeLimit":            `"volumes":[{"emptyDir":{"sizeLimit":%s}}]`,
	"containers[0].env[0].valueFrom":           `"containers":[{"env":[{"valueFrom":{"resourceFieldRef":{"divisor":%s}}}]}]`,
	"volumes[0].projected.sources[0]":          `"volumes":[{"projected":{"sources":[{"downwardAPI":{"items":[{"resourceFieldRef":{"divisor":%s}}]}}]}}]`,
	"volumes[0].ephemeral.volumeClaimTemplate": `"volumes":[{"ephemeral":{"volumeClaimTemplate":{"spec":{"resources":{"requests":{"storage":%s}}}}}}]`,
}

func TestAQuantityPastTheLimitsSpoilsOnlyItsOwnField(t *testing.T) {
	for _, value := range []string{`"1e-999999999"`, `"1e999999999"`, `" 1E+999999999 "`, `1e-999999999`, `"` + strings.Repeat("7", 1<<20) + `"`} {
		jobs := map[string]string{"gpuSelector.minMemory": `{"spec":{"gpus":2,"suspend":true,"gpuSelector":{"minMemory":` + value + `}}}`}
		for path, pod := range quantityFields {
			jobs["template.spec."+path] = jobJSON(fmt.Sprintf(pod, value))
		}
		for path, job := range jobs {
			list := decode[GPUJobList](t, `{"items":[`+job+`,`+jobJSON(`"overhead":{"cpu":"1"}`)+`]}`)
			bad, good := list.Items[0].Spec, list.Items[1].Spec
			message := fmt.Sprint(bad.DecodeError())
			if !strings.HasPrefix(message, path) || !strings.Contains(message, "a quantity's limit") || len(message) > 256 {
				t.Errorf("%s = %.20s: got the error %.300s", path, value, message)
			}
			if want := (GPUJobSpec{GPUs: 2, Suspend: true, DecodeFailure: message}); !equality.Semantic.DeepEqual(bad, want) {
				t.Errorf("%s = %.20s: want gpus and suspend to be read, and nothing else", path, value)
			}
			if good.DecodeError() != nil || good.Template.Spec.Overhead.Cpu().Value() != 1 {
				t.Errorf("%s = %.20s: the next job was read as %+v", path, value, good)
			}
		}
	}
}

// The revision is a digest of the encoded template, so equal bytes mean that no job restarts.
func TestSaneQuantitiesAndTextThatLooksLikeOneAreReadAsAPodReadsThem(t *testing.T) {
	text := `"nodeSelector":{"cpu":"1e-999999999"},"subdomain":"` + strings.Repeat("7", 100) + `",`
	pods := []string{`"containers":[{"args":["1e-300"],"env":[{"name":"divisor","value":"1e999999999"}],"unknown":{"cpu":"1e999"}}]`}
	for _, pod := range quantityFields {
		for _, value := range []string{`4`, `0.5`, `null`, `"500m"`, `"1.5Gi"`, `"129e6"`, `"1e-99"`, `"1E+99"`, `"` + strings.Repeat("7", 64) + `"`} {
			pods = append(pods, fmt.Sprintf(pod, value), text+fmt.Sprintf(pod, value))
		}
	}
	for _, pod := range pods {
		spec := decode[GPUJob](t, jobJSON(pod)).Spec
		got, _ := json.Marshal(spec.Template.Spec)
		want, _ := json.Marshal(decode[corev1.PodSpec](t, "{"+pod+"}"))
		if spec.DecodeError() != nil || string(got) != string(want) {
			t.Errorf("%s: got %s, %v; want %s", pod, got, spec.DecodeError(), want)
		}
	}
}

func TestSemanticDeepEqualComparesJobs(t *testing.T) {
	empty, unreadable := decode[GPUJob](t, jobJSON("")), decode[GPUJob](t, jobJSON(`"priority":99999999999`))
	if !equality.Semantic.DeepEqual(empty, empty.DeepCopy()) || !equality.Semantic.DeepEqual(unreadable, unreadable.DeepCopy()) {
		t.Error("a job differs from its copy")
	}
	if equality.Semantic.DeepEqual(empty, unreadable) {
		t.Error("a template that cannot be read equals an empty one")
	}
}

func TestTheDecodeErrorIsNeitherWrittenNorRead(t *testing.T) {
	job := decode[GPUJob](t, jobJSON(`"priority":99999999999`))
	data, _ := json.Marshal(job)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(job)
	if written := fmt.Sprint(string(data), fields); err != nil || job.Spec.DecodeError() == nil || strings.Contains(written, "99999999999") {
		t.Errorf("wrote %s, %v for a job with the error %v", written, err, job.Spec.DecodeError())
	}
	if err := decode[GPUJobSpec](t, `{"DecodeFailure":"forged","-":"forged"}`).DecodeError(); err != nil {
		t.Errorf("JSON set the error %v", err)
	}
}

func BenchmarkDecodeSpec(b *testing.B) {
	for name, epsilon := range map[string]string{"usual": "1e-8", "with text like a quantity": "1e-300"} {
		data := []byte(`{"gpus":8,"workers":2,"template":{"spec":{"containers":[{"name":"train","image":"example.com/train@sha256:` +
			strings.Repeat("3e1234ab", 8) + `","command":["torchrun","train.py"],"env":[{"name":"EPSILON","value":"` + epsilon + `"}],` +
			`"resources":{"requests":{"cpu":"32","memory":"512Gi"},"limits":{"memory":"512Gi"}}}]}}}`)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var spec GPUJobSpec
				if err := spec.UnmarshalJSON(data); err != nil || spec.DecodeError() != nil {
					b.Fatal(err, spec.DecodeError())
				}
			}
		})
	}
}

func TestARolesEmptyTemplateIsNotWrittenBack(t *testing.T) {
	role := decode[GPUJobSpec](t, `{"roles":[{"name":"a","gpus":1,"template":{}}]}`).Roles[0]
	if data, err := json.Marshal(role); err != nil || strings.Contains(string(data), "template") {
		t.Errorf("got %s, %v", data, err)
	}
}

// Programs written against the first release may compare these.
var _ map[AttemptRecord]bool
