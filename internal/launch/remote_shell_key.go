package launch

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// createKeyIfNeeded asks at each attempt, since the controller cannot read Secrets. The first key stays.
//
// A full quota answers before the server looks for the name, so it refuses a key that exists too. A later attempt therefore goes on:
// the first made the key, and if not, the kubelet names it. For the same reason this is the last step, after all that could roll a launch back.
func (e Launcher) createKeyIfNeeded(ctx context.Context, l *Launch) error {
	if !l.Job.Spec.RemoteShell {
		return nil
	}
	key := podset.RemoteShellKey(l.Job)
	err := e.Client.CreateSecret(ctx, key)
	if err == nil || apierrors.IsAlreadyExists(err) || apiclient.IsOverQuota(err) && l.Number > 1 {
		return nil
	}
	return fmt.Errorf("creating the remote shell's key %s: %w", key.Name, err)
}

// DeleteKey needs no UID, since the name has a digest of the job's.
func (e Launcher) DeleteKey(ctx context.Context, job *v1alpha1.GPUJob) error {
	name := podset.KeyName(job)
	return apiclient.UnlessGone(e.Client.DeleteSecret(ctx, job.Namespace, name), "deleting the remote shell's key", name)
}
