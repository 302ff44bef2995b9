package omni

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const templateKey = "cluster.tmpl"

// rendering is a rendered cluster template, with the values that it was rendered from.
type rendering struct {
	*values
	text []byte
}

func (c *cluster) readTemplate(ctx context.Context) (name, text string, err error) {
	name = string(c.spec.TemplateCM)
	if name == "" {
		return "that is built in", plainTemplate, nil
	}
	var found corev1.ConfigMap
	if err := c.Client.Get(ctx, client.ObjectKey{Namespace: c.Home, Name: name}, &found); client.IgnoreNotFound(err) != nil {
		return "", "", health.Unobserved("the template "+name, err)
	}
	text = found.Data[templateKey]
	if text == "" {
		err = health.Stalled(v1alpha1.ReasonInvalidTemplate,
			"there is no ConfigMap %s/%s with the key %s; name another in templateCM, or ask an administrator to create it",
			c.Home, name, templateKey)
	}
	return name, text, err
}

// render renders the cluster template with the machines that are known so far, so that a machine that never registers
// does not block the others.
func (c *cluster) render(ctx context.Context) (rendering, error) {
	name, text, err := c.readTemplate(ctx)
	if err != nil {
		return rendering{}, err
	}
	wanted := rendering{values: &values{
		Name:         c.ClusterName(),
		K8sVersion:   nextVersion(c.Spec.K8sVersion, &c.Status),
		TalosVersion: c.spec.TalosVersion,
		owner:        c.owner(),
		machines:     map[v1alpha1.Pool][]string{},
		credentials:  map[devenv.Integration]map[string][]byte{},
	}}
	c.EachNode(func(pool v1alpha1.Pool, node *v1alpha1.DevenvNode) {
		if node.UID != "" {
			wanted.machines[pool] = append(wanted.machines[pool], node.UID)
			slices.Sort(wanted.machines[pool])
		}
	})
	set := c.Spec.Integrations
	for integration, on := range map[devenv.Integration]bool{
		devenv.Tailscale:   set.Tailscale != nil,
		devenv.GitHub:      set.GitHub != nil,
		devenv.OnePassword: set.OnePassword != nil,
	} {
		if on {
			wanted.credentials[integration] = c.Credentials[integration]
		}
	}
	wanted.text, err = wanted.render(name, text)
	return wanted, err
}

// sync sends the rendered template to Omni, unless Omni already has it. It sends nothing until every control plane
// machine is known.
func (c *cluster) sync(ctx context.Context, wanted rendering) error {
	if len(wanted.machines[v1alpha1.PoolControl]) < int(c.Spec.CtrlReplicas) {
		return nil
	}
	if digest := fmt.Sprintf("%x", sha256.Sum256(wanted.text)); digest != c.recorded(syncedKey) || !c.exists() {
		listed := slices.Concat(
			wanted.machines[v1alpha1.PoolControl],
			wanted.machines[v1alpha1.PoolWorker],
			wanted.machines[v1alpha1.PoolGPU],
		)
		// A failed sync may be partly applied. So first clear the digest, and record both the old and the new machines.
		either := slices.Compact(slices.Sorted(slices.Values(append(strings.Fields(c.recorded(listedKey)), listed...))))
		pending := map[string]string{syncedKey: "", listedKey: strings.Join(either, " ")}
		if !c.exists() {
			if err := c.recheck(ctx); err != nil {
				return err
			}
			pending[kubeconfigKey] = ""
			pending[renewAtKey] = ""
		}
		if err := c.store(ctx, pending); err != nil {
			return err
		}
		err := c.change(ctx, call{
			doing:   "giving Omni the cluster's template",
			args:    []string{"cluster", "template", "sync", "--file", scratchFile},
			input:   wanted.text,
			secrets: wanted.used,
		})
		if err != nil {
			return err
		}
		if err := c.store(ctx, map[string]string{syncedKey: digest, listedKey: strings.Join(listed, " ")}); err != nil {
			return err
		}
		c.RequeueAfter(viewTTL / 4)
	}
	c.Status.K8sVersion = wanted.K8sVersion
	return nil
}
