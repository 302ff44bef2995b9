package controller

import (
	"context"
	"encoding/json"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/environment"
	"dormouse.dev/dormouse/internal/power"
)

func setUpEnvironments(ctx context.Context, manager ctrl.Manager, governor *power.Governor, options Options) error {
	reconciler := &environment.Reconciler{Governor: governor}
	if err := json.Unmarshal([]byte(options.ShareSettings), &reconciler.Sharing); err != nil {
		return fmt.Errorf("--share-settings: %w", err)
	}
	watched := []client.Object{&batchv1.Job{}}
	if options.Applications {
		watched = append(watched, &v1alpha1.Application{})
	}
	if options.Android {
		watched = append(watched, &v1alpha1.RedroidInstance{}, &v1alpha1.RedroidTask{})
	}
	if options.Machines {
		watched = append(watched, &v1alpha1.Instance{}, &v1alpha1.Disk{}, &v1alpha1.Network{}, &v1alpha1.Subnet{})
	}
	if options.Devenvs {
		watched = append(watched, &v1alpha1.Devenv{})
	}
	if options.Flows {
		watched = append(watched, &v1alpha1.Flow{})
	}
	return reconciler.SetUp(ctx, manager, watched)
}
