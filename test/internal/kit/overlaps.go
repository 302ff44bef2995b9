//go:build linux

package kit

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// CountOverlaps watches a namespace in which no pod has a claim yet. stop returns how often a pod
// was made with a claim that another, which had not ended, also had.
func CountOverlaps(ctx context.Context, access *Access, namespace string) (stop func() (int, error), err error) {
	var list corev1.PodList
	if err := access.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	events, err := watchtools.NewRetryWatcherWithContext(ctx, list.ResourceVersion, &toolscache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return access.Watch(ctx, &corev1.PodList{}, &client.ListOptions{Namespace: namespace, Raw: &options})
		},
	})
	if err != nil {
		return nil, err
	}
	overlaps, ended := 0, make(chan struct{})
	go func() {
		defer close(ended)
		users := map[string]map[types.UID]bool{}
		for event := range events.ResultChan() {
			pod, ok := event.Object.(*corev1.Pod)
			if !ok {
				return
			}
			for _, claim := range claimsOf(pod) {
				if event.Type == watch.Deleted || pods.Finished(pod) {
					delete(users[claim], pod.UID)
					continue
				}
				if users[claim] == nil {
					users[claim] = map[types.UID]bool{}
				}
				if event.Type == watch.Added && len(users[claim]) > 0 {
					overlaps++
				}
				users[claim][pod.UID] = true
			}
		}
	}()
	return func() (int, error) {
		select {
		case <-ended:
			return overlaps, errors.New("the watch on pods ended early")
		default:
		}
		events.Stop()
		<-ended
		return overlaps, nil
	}, nil
}

func claimsOf(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			names = append(names, claim.ClaimName)
		}
	}
	return names
}
