package cli

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// What marks the jobs of an array. The controller knows nothing of arrays.
const (
	labelArray = "gpujob.dev/array"
	labelIndex = "gpujob.dev/index"
	envIndex   = "GPUJOB_INDEX"
)

func arraySelector(name string) string { return labelArray + "=" + podset.LabelValue(name) }

func arrayOf(model *v1alpha1.GPUJob, indices []int) []*v1alpha1.GPUJob {
	var jobs []*v1alpha1.GPUJob
	for _, i := range indices {
		job, index := model.DeepCopy(), strconv.Itoa(i)
		if job.Name += "-" + index; len(job.Name) > validation.DNS1123SubdomainMaxLength {
			job.Name = strings.ReplaceAll(podset.LabelValue(model.Name), ".", "-") + "-" + index
		}
		for _, meta := range []*metav1.ObjectMeta{&job.ObjectMeta, &job.Spec.Template.ObjectMeta} {
			metav1.SetMetaDataLabel(meta, labelArray, podset.LabelValue(model.Name))
			metav1.SetMetaDataLabel(meta, labelIndex, index)
		}
		main := &job.Spec.Template.Spec.Containers[0]
		main.Env = slices.DeleteFunc(main.Env, func(v corev1.EnvVar) bool { return v.Name == envIndex })
		main.Env = slices.Insert(main.Env, 0, corev1.EnvVar{Name: envIndex, Value: index})
		jobs = append(jobs, job)
	}
	return jobs
}
