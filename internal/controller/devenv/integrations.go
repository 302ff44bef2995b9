package devenv

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Integration names one, as its field does.
type Integration string

// The integrations.
const (
	Tailscale   Integration = "tailscale"
	GitHub      Integration = "github"
	OnePassword Integration = "onePassword"
)

// integrationLabel marks the copies, so that one which is no longer wanted can be found.
const integrationLabel = "dormouse.dev/integration"

type wantedCopy struct {
	name   Integration
	from   v1alpha1.ObjectName
	target v1alpha1.ChildRef
	keys   []string
}

func copiesOf(spec v1alpha1.DevenvIntegrations) (copies []wantedCopy) {
	add := func(name Integration, set *v1alpha1.DevenvIntegration, namespace, secret string, keys ...string) {
		if set != nil {
			copies = append(copies, wantedCopy{
				name,
				set.SecretRef.Name,
				*cmp.Or(set.Target, &v1alpha1.ChildRef{Namespace: namespace, Name: secret}),
				keys,
			})
		}
	}
	if spec.Tailscale != nil {
		add(Tailscale, &spec.Tailscale.DevenvIntegration, "tailscale", "operator-oauth", "client_id", "client_secret")
	}
	add(GitHub, spec.GitHub, metav1.NamespaceDefault, "github-token", "token")
	add(OnePassword, spec.OnePassword, "external-secrets", "onepassword-connect-token", "token")
	return copies
}

// readCredential takes only the keys that the integration needs, without the line end that a file or echo leaves.
func (r *Reconciler) readCredential(ctx context.Context, p *Pass, wanted wantedCopy) (map[string][]byte, error) {
	var secret corev1.Secret
	if err := r.read(ctx, p, wanted.from, &secret); err != nil {
		return nil, err
	}
	data := map[string][]byte{}
	for _, key := range wanted.keys {
		data[key] = bytes.TrimSpace(secret.Data[key])
		if len(data[key]) == 0 {
			return nil, health.Stalled(v1alpha1.ReasonNotFound, "the Secret %s has no key %s, which integrations.%s needs; add it",
				wanted.from, key, wanted.name)
		}
	}
	return data, nil
}

func (r *Reconciler) readCredentials(ctx context.Context, p *Pass) {
	// Nothing needs them while it sleeps, and a fault would have it looked at again and again.
	if p.Status.State == v1alpha1.StateAsleep || p.Status.State == v1alpha1.StateStopped {
		return
	}
	p.Credentials = map[Integration]map[string][]byte{}
	for _, wanted := range copiesOf(p.Spec.Integrations) {
		data, err := r.readCredential(ctx, p, wanted)
		if err != nil {
			p.Report.Add(err)
			continue
		}
		p.Credentials[wanted.name] = data
	}
}

// copyCredentials leaves a copy as it is while its source is missing.
func (p *Pass) copyCredentials(ctx context.Context, inside *Inside) error {
	list, err := inside.CoreV1().Secrets("").List(ctx, metav1.ListOptions{LabelSelector: integrationLabel})
	if err != nil {
		return err
	}
	for _, wanted := range copiesOf(p.Spec.Integrations) {
		data := p.Credentials[wanted.name]
		current := false
		list.Items = slices.DeleteFunc(list.Items, func(have corev1.Secret) bool {
			isIt := have.Namespace == wanted.target.Namespace && have.Name == wanted.target.Name
			current = current || isIt && maps.EqualFunc(have.Data, data, bytes.Equal)
			return isIt
		})
		if data != nil && !current {
			err = errors.Join(err, storeCopy(ctx, inside, wanted, data))
		}
	}
	for _, stale := range list.Items {
		err = errors.Join(
			err,
			client.IgnoreNotFound(inside.CoreV1().Secrets(stale.Namespace).Delete(ctx, stale.Name, metav1.DeleteOptions{})),
		)
	}
	return err
}

func storeCopy(ctx context.Context, inside *Inside, wanted wantedCopy, data map[string][]byte) error {
	target := wanted.target
	_, err := inside.CoreV1().Namespaces().Create(
		ctx,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: target.Namespace}},
		metav1.CreateOptions{},
	)
	if client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	secret := corev1apply.Secret(target.Name, target.Namespace).WithLabels(map[string]string{
		integrationLabel: string(wanted.name),
	}).WithData(data)
	_, err = inside.CoreV1().Secrets(target.Namespace).Apply(ctx, secret, metav1.ApplyOptions{
		FieldManager: string(children.FieldOwner),
		Force:        true,
	})
	if err != nil {
		// A webhook's refusal could quote it.
		return errors.New(target.Namespace + "/" + target.Name + " was refused as " +
			string(cmp.Or(apierrors.ReasonForError(err), "unknown")))
	}
	return nil
}
