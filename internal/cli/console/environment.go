package console

import (
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/preview"
	"dormouse.dev/dormouse/internal/controller/environment"
	"dormouse.dev/dormouse/internal/power/lifetime"
)

func (r *row) describeEnvironment(object v1alpha1.Object) {
	r.Environment = object.GetLabels()[v1alpha1.LabelEnvironment]
	if env, ok := object.(*v1alpha1.Environment); ok {
		r.Owner = env.Spec.Owner
		r.Expires = millis(env.Status.ExpiresAt)
		for _, member := range env.Status.Members {
			r.addHost(member.URL)
		}
	}
}

// template is what the form for a new Environment needs.
type template struct {
	Name        string                `json:"name"`
	Description string                `json:"description,omitempty"`
	Parameters  []v1alpha1.Parameter  `json:"parameters,omitempty"`
	Members     []v1alpha1.MemberName `json:"members"`
	TTL         v1alpha1.Lifetime     `json:"ttl,omitempty"`
	MaxTTL      v1alpha1.Lifetime     `json:"maxTTL,omitempty"`
	// Problem is the reason why the template is not Ready. No Environment made from it would start.
	Problem string `json:"mistake,omitempty"`
}

func (c *caller) templates(request *http.Request) ([]template, error) {
	var list v1alpha1.EnvironmentTemplateList
	err := c.Cluster.List(request.Context(), &list, client.InNamespace(request.PathValue("namespace")))
	found := []template{}
	for _, item := range list.Items {
		offered := template{
			Name:        item.Name,
			Description: item.Spec.Description,
			Parameters:  item.Spec.Parameters,
			TTL:         item.Spec.TTL,
			MaxTTL:      item.Spec.MaxTTL,
		}
		for _, member := range item.Spec.Members {
			offered.Members = append(offered.Members, member.Name)
		}
		ready := meta.FindStatusCondition(item.Status.Conditions, v1alpha1.ConditionReady)
		if ready != nil && ready.Status == metav1.ConditionFalse {
			offered.Problem = ready.Message
		}
		found = append(found, offered)
	}
	return found, err
}

type environmentRequest struct {
	Name       string            `json:"name"`
	Parameters map[string]string `json:"parameters"`
	TTL        string            `json:"ttl"`
}

// createEnvironment creates an Environment from a template, and returns its name.
func (c *caller) createEnvironment(request *http.Request, body environmentRequest) (string, error) {
	from := keyOf(request)
	env, err := environment.Create(request.Context(), c.Cluster, environment.Request{
		Namespace:  from.Namespace,
		Template:   from.Name,
		Name:       body.Name,
		Parameters: body.Parameters,
		TTL:        body.TTL,
	})
	if err != nil {
		return "", err
	}
	return env.Name, nil
}

type extension struct {
	By string `json:"by"`
}

// extend extends the lifetime of an Environment or a Preview, and returns its new expiry time.
func (c *caller) extend(request *http.Request, body extension) (time.Time, error) {
	by, err := lifetime.Parse(body.By)
	if err != nil {
		return time.Time{}, err
	}
	if request.PathValue("kind") == "Preview" {
		found, err := objectAs[*v1alpha1.Preview](c, request, "has no lifetime")
		if err != nil {
			return time.Time{}, err
		}
		return preview.Extend(request.Context(), c.Cluster, found, by)
	}
	env, err := objectAs[*v1alpha1.Environment](c, request, "has no lifetime")
	if err != nil {
		return time.Time{}, err
	}
	return environment.Extend(request.Context(), c.Cluster, env, by)
}
