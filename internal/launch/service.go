package launch

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

func (e Exclusive) createServiceIfNeeded(ctx context.Context, l *Launch) error {
	if len(l.Workers) < 2 || e.Cache.Service(l.Job.Namespace, podset.ServiceName(l.Job)) != nil {
		return nil
	}
	return e.CreateService(ctx, l.Job)
}

// CreateService makes the job's headless Service, unless it exists.
func (e Exclusive) CreateService(ctx context.Context, job *v1alpha1.GPUJob) error {
	service := podset.Service(job)
	if err := e.Client.CreateService(ctx, service); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating service %s: %w", service.Name, err)
	}
	return nil
}

// DeleteService deletes a job's Service.
func (e Exclusive) DeleteService(ctx context.Context, service *corev1.Service) error {
	return apiclient.UnlessGone(e.Client.DeleteService(ctx, service), "deleting service", service.Name)
}
