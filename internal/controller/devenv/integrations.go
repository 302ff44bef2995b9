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

// Integration is the name of a field of spec.integrations.
type Integration string

// The integrations.
const (
	Tailscale   Integration = "tailscale"
	GitHub      Integration = "github"
	OnePassword Integration = "onePassword"
)

// integrationLabel marks the Secrets that are copied into a cluster, so that they can be found and deleted when their
// integration is removed.
const integrationLabel = "dormouse.dev/integration"

// secretCopy describes one integration's Secret, and where it is copied to inside the cluster.
type secretCopy struct {
	name   Integration
	from   v1alpha1.ObjectName
	target v1alpha1.ChildRef
	keys   []string
}

// copiesOf returns an entry for each integration that is set. Tailscale's comes first.
func copiesOf(spec v1alpha1.DevenvIntegrations) (copies []secretCopy) {
	add := func(name Integration, set *v1alpha1.DevenvIntegration, namespace, secret string, keys ...string) {
		if set == nil {
			return
		}
		target := cmp.Or(set.Target, &v1alpha1.ChildRef{Namespace: namespace, Name: secret})
		copies = append(copies, secretCopy{name: name, from: set.SecretRef.Name, target: *target, keys: keys})
	}
	if spec.Tailscale != nil {
		add(Tailscale, &spec.Tailscale.DevenvIntegration, "tailscale", "operator-oauth", "client_id", "client_secret")
	}
	add(GitHub, spec.GitHub, metav1.NamespaceDefault, "github-token", "token")
	add(OnePassword, spec.OnePassword, "external-secrets", "onepassword-connect-token", "token")
	return copies
}

// readCredential returns only the keys that the integration needs. It trims the trailing newline that a file or echo
// leaves in a value.
func (r *Reconciler) readCredential(ctx context.Context, p *Pass, wanted secretCopy) (map[string][]byte, error) {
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
	// Skip the Secrets while the cluster is not running. Nothing needs them, and a missing one would requeue the Devenv
	// over and over.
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

// copyCredentials copies the integrations' Secrets into the cluster, and deletes copies that are no longer wanted. A
// copy whose source Secret is missing is left as it is.
func (p *Pass) copyCredentials(ctx context.Context, inside *Inside) error {
	list, err := inside.CoreV1().Secrets("").List(ctx, metav1.ListOptions{LabelSelector: integrationLabel})
	if err != nil {
		return err
	}
	stale := list.Items
	var errs []error
	for _, wanted := range copiesOf(p.Spec.Integrations) {
		isTarget := func(have corev1.Secret) bool {
			return have.Namespace == wanted.target.Namespace && have.Name == wanted.target.Name
		}
		data := p.Credentials[wanted.name]
		upToDate := slices.ContainsFunc(stale, func(have corev1.Secret) bool {
			return isTarget(have) && maps.EqualFunc(have.Data, data, bytes.Equal)
		})
		stale = slices.DeleteFunc(stale, isTarget)
		if data != nil && !upToDate {
			errs = append(errs, storeCopy(ctx, inside, wanted, data))
		}
	}
	for _, secret := range stale {
		err := inside.CoreV1().Secrets(secret.Namespace).Delete(ctx, secret.Name, metav1.DeleteOptions{})
		errs = append(errs, client.IgnoreNotFound(err))
	}
	return errors.Join(errs...)
}

func storeCopy(ctx context.Context, inside *Inside, wanted secretCopy, data map[string][]byte) error {
	target := wanted.target
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: target.Namespace}}
	_, err := inside.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	if client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	secret := corev1apply.Secret(target.Name, target.Namespace).
		WithLabels(map[string]string{integrationLabel: string(wanted.name)}).
		WithData(data)
	_, err = inside.CoreV1().Secrets(target.Namespace).Apply(ctx, secret, metav1.ApplyOptions{
		FieldManager: string(children.FieldOwner),
		Force:        true,
	})
	if err != nil {
		// Report only the reason, because an admission webhook's message could quote the Secret's data.
		return errors.New(target.Namespace + "/" + target.Name + " was refused as " +
			string(cmp.Or(apierrors.ReasonForError(err), "unknown")))
	}
	return nil
}
