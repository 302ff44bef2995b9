//go:build linux

package system

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// incidental are the fields whose values may differ between two runs that did the same: counters, and what is handed out.
var incidental = []string{
	"resourceVersion", "generation", "managedFields", "epoch", "revision", "observedRevision", "seen", "saved", "runID",
	"clusterIP", "clusterIPs", "gatewayPort", "listenPort", "vni", "dormouse.dev/shape",
}

// unrepeatable matches UIDs, times, digests of those, servers' addresses, and the names of trials.
var unrepeatable = regexp.MustCompile(
	`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:.]+Z|v1-[0-9a-f]+|198\.18\.\d+\.\d+|trial-\d+`)

// snapshot describes a namespace as sorted lines of "Kind/name.path=value": all of our objects, and of their children all but status.
// It includes the objects outside it that have its name.
func snapshot(ctx context.Context, from client.Reader, namespace string) (lines []string, err error) {
	objects, err := kit.ListAll(ctx, from, namespace, everyKind)
	for _, object := range objects {
		ours := object.GroupVersionKind().Group == v1alpha1.GroupVersion.Group
		if !ours && !kit.IsChild(&object) && kit.NameOf(&object) != "Deployment/theirs" {
			continue
		}
		if !ours {
			delete(object.Object, "status")
		}
		switch object.GetKind() {
		case "EndpointSlice":
			delete(object.Object, "ports")
		case "Pod":
			// Admission adds a volume with a random name.
			delete(object.Object, "spec")
		}
		flatten(&object, kit.NameOf(&object), object.Object, &lines)
	}
	for _, kind := range []string{"Fleet", "InstanceType"} {
		if own := named("", kind+"/"+namespace); from.Get(ctx, client.ObjectKeyFromObject(own), own) == nil {
			flatten(own, kit.NameOf(own), own.Object, &lines)
		}
	}
	var claims v1alpha1.PortClaimList
	if err == nil {
		err = from.List(ctx, &claims, client.UnsafeDisableDeepCopy)
	}
	for _, claim := range claims.Items {
		if claim.Spec.Route.Namespace == namespace {
			lines = append(lines, fmt.Sprintf("PortClaim of %s=%d", claim.Spec.Route.Name, claim.Spec.Port))
		}
	}
	slices.Sort(lines)
	return lines, err
}

func flatten(object *unstructured.Unstructured, path string, value any, lines *[]string) {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			switch {
			case slices.Contains(incidental, key):
			case key == "observedGeneration":
				flatten(object, path+".isCurrent", field == object.GetGeneration(), lines)
			case object.GetKind() == "Secret" && strings.HasSuffix(path, ".data"):
				flatten(object, path+"."+key, "secret", lines)
			default:
				flatten(object, path+"."+key, field, lines)
			}
		}
	case []any:
		for i, item := range value {
			label := any(i)
			if fields, _ := item.(map[string]any); strings.HasSuffix(path, ".conditions") {
				label = fields["type"]
			} else if strings.HasSuffix(path, ".host.devices") {
				// They are in the order of their random ids.
				label = ""
			}
			flatten(object, fmt.Sprintf("%s[%v]", path, label), item, lines)
		}
	default:
		*lines = append(*lines, unrepeatable.ReplaceAllString(fmt.Sprintf("%s=%v", path, value), "*"))
	}
}
