package cluster

import (
	"slices"

	"github.com/gpujob/gpujob/internal/array"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// MembersOf lists the jobs of an array. They come in no order, since each of 10,000 members may ask.
func (c *Cache) MembersOf(namespace, name string) []*v1alpha1.GPUJob {
	found, _ := c.indexers[Jobs].ByIndex(byArray, namespace+"/"+podset.LabelValue(name)) // The index exists.
	return typed[*v1alpha1.GPUJob](found)
}

func arrayKeyOf(job *v1alpha1.GPUJob) string {
	if array.NameOf(job) == "" {
		return ""
	}
	return job.Namespace + "/" + array.NameOf(job)
}

// Outcome is how far a job or an array has come. The zero value is success.
type Outcome struct {
	// Unknown is set if nothing has the name.
	Unknown    bool
	Unfinished bool
	// Failed names the job, or the first member, that failed. Missing names the first member that does not exist.
	Failed, Missing string
}

// OutcomeOf takes the name of a job, or else of an array.
func (c *Cache) OutcomeOf(namespace, name string) Outcome {
	if job := c.JobNamed(namespace, name); job != nil {
		return outcomeOf([]*v1alpha1.GPUJob{job})
	}
	members := c.MembersOf(namespace, name)
	outcome := outcomeOf(members)
	if missing := array.Missing(members); len(missing) > 0 {
		outcome.Missing = array.MemberName(name, missing[0])
	}
	return outcome
}

func outcomeOf(jobs []*v1alpha1.GPUJob) Outcome {
	outcome := Outcome{Unknown: len(jobs) == 0, Unfinished: slices.ContainsFunc(jobs, func(job *v1alpha1.GPUJob) bool { return !job.Status.Phase.Finished() })}
	failed := slices.DeleteFunc(slices.Clone(jobs), func(job *v1alpha1.GPUJob) bool { return job.Status.Phase != v1alpha1.PhaseFailed })
	if len(failed) > 0 {
		outcome.Failed = slices.MinFunc(failed, array.ByIndex).Name
	}
	return outcome
}
