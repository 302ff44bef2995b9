package kube

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// AwaitKinds waits until the cluster serves all our kinds. On a first install, a server starts moments after they were created.
func AwaitKinds(ctx context.Context, cluster *rest.Config) error {
	const timeout = time.Minute
	var missing error
	err := wait.PollUntilContextTimeout(ctx, time.Second, timeout, true, func(context.Context) (bool, error) {
		missing = checkKinds(cluster)
		if meta.IsNoMatchError(missing) {
			slog.Info("waiting for the cluster to serve Dormouse's kinds", "error", missing)
			return false, nil
		}
		return true, missing
	})
	if err != nil && meta.IsNoMatchError(missing) {
		return fmt.Errorf("%w; run: dormouse install", missing)
	}
	return err
}

func checkKinds(cluster *rest.Config) error {
	httpClient, err := rest.HTTPClientFor(cluster)
	if err != nil {
		return err
	}
	mapper, err := apiutil.NewDynamicRESTMapper(cluster, httpClient)
	if err != nil {
		return err
	}
	for _, kind := range ourKinds() {
		_, err := mapper.RESTMapping(schema.GroupKind{Group: v1alpha1.GroupVersion.Group, Kind: kind}, v1alpha1.GroupVersion.Version)
		if err != nil {
			return err
		}
	}
	return nil
}

// ourKinds returns the names of Dormouse's kinds. It looks for list types, because the scheme also registers types such
// as GetOptions under our group.
func ourKinds() (kinds []string) {
	for name := range Scheme().KnownTypes(v1alpha1.GroupVersion) {
		if kind, isList := strings.CutSuffix(name, "List"); isList {
			kinds = append(kinds, kind)
		}
	}
	slices.Sort(kinds)
	return kinds
}
