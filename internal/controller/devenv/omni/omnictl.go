package omni

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// scratchFile is what omnictl reads a template from, or writes a kubeconfig to.
const scratchFile = "scratch.yaml"

// transientError matches the gRPC codes of failures that are worth retrying. The text has to be matched, because
// omnictl has the same exit status for every error.
var transientError = regexp.MustCompile(`code = (Unavailable|DeadlineExceeded|Canceled|Aborted|Internal|ResourceExhausted)`)

// keyError matches Omni's refusal of a key, and omnictl's own failure to sign with one that has expired.
var keyError = regexp.MustCompile(`code = Unauthenticated|no valid signing keys`)

// omnictl runs the omnictl program with the credentials of an Omni service account.
type omnictl struct {
	url, key string
	// secret names the Secret that has them, for messages.
	secret string
}

func (o *Provider) signIn(ctx context.Context) (omnictl, error) {
	var secret corev1.Secret
	err := o.Client.Get(ctx, client.ObjectKey{Namespace: o.Home, Name: o.SecretName}, &secret)
	if err != nil && !apierrors.IsNotFound(err) {
		return omnictl{}, health.Unobserved("Omni's Secret", err)
	}
	login := omnictl{
		url:    string(bytes.TrimSpace(secret.Data["url"])),
		key:    string(bytes.TrimSpace(secret.Data["token"])),
		secret: o.Home + "/" + o.SecretName,
	}
	if login.url == "" || login.key == "" {
		return login, health.Stalled(v1alpha1.ReasonProviderUnavailable,
			"there is no Secret %s/%s with the keys url and token; an administrator must create it for Omni",
			o.Home, o.SecretName)
	}
	return login, nil
}

// call is one run of omnictl.
type call struct {
	// doing describes the call in error messages.
	doing string
	args  []string
	// input is written to scratchFile before the run.
	input []byte
	// secrets lists the values in input that no message may quote.
	secrets []string
}

// run returns the content of scratchFile after the run or, if there is no such file, omnictl's output. Killing omnictl
// when ctx ends is safe: Omni carries on with the request, and running the same command again resumes the wait.
func (o omnictl) run(ctx context.Context, c call) ([]byte, error) {
	dir, err := os.MkdirTemp("", "omnictl-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if c.input != nil {
		if err := os.WriteFile(filepath.Join(dir, scratchFile), c.input, 0o600); err != nil {
			return nil, err
		}
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "omnictl", c.args...)
	cmd.Dir = dir
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Second
	// omnictl writes a configuration file even when it does not need one, so give it a temporary home.
	cmd.Env = append(
		os.Environ(),
		"HOME="+dir,
		"OMNICONFIG="+filepath.Join(dir, "config"),
		"OMNI_ENDPOINT="+o.url,
		"OMNI_SERVICE_ACCOUNT_KEY="+o.key,
	)
	printed, err := cmd.Output()
	switch {
	case err == nil:
		if written, err := os.ReadFile(filepath.Join(dir, scratchFile)); err == nil {
			return written, nil
		}
		return printed, nil
	case errors.Is(err, exec.ErrNotFound):
		return nil, health.Stalled(v1alpha1.ReasonProviderUnavailable,
			"Dormouse's image has no omnictl; an administrator can make one with: dormouse image push --add PATH/omnictl")
	case ctx.Err() != nil:
		return nil, tooSlow(c.doing)
	}
	detail := health.ClipTo(redact(cmp.Or(errorMessage(stderr.String()), err.Error()), append(c.secrets, o.key)), 600)
	if transientError.MatchString(stderr.String()) {
		return nil, health.Waiting(v1alpha1.ReasonOmniUnavailable, "%s: %s; this is being retried", c.doing, detail)
	}
	if keyError.MatchString(stderr.String()) {
		return nil, health.Stalled(v1alpha1.ReasonOmniRefused,
			"%s: %s; the key of Omni's service account lasts a year at most; "+
				"an administrator can make another with omnictl serviceaccount renew, and put it in the Secret %s",
			c.doing, detail, o.secret)
	}
	return nil, health.Stalled(v1alpha1.ReasonOmniRefused,
		"%s: %s; correct the spec, or ask an administrator about the template and Omni's service account",
		c.doing, detail)
}

func tooSlow(doing string) error {
	return health.Waiting(v1alpha1.ReasonOmniUnavailable, "%s: Omni has not finished in time; this is being retried", doing)
}

// errorMessage extracts omnictl's error from its stderr, without the warnings and logs before it or the usage after it.
func errorMessage(stderr string) string {
	if _, after, found := strings.Cut("\n"+stderr, "\nError: "); found {
		stderr, _, _ = strings.Cut(after, "\nUsage:")
	}
	return strings.Join(strings.Fields(stderr), " ")
}

// redact removes secrets from text. It also removes their prefixes, because a YAML parser quotes only the start of a
// long value.
func redact(text string, secrets []string) string {
	const minPrefix = 6
	for _, secret := range secrets {
		for end := len(secret); end >= max(1, min(minPrefix, len(secret))); end-- {
			text = strings.ReplaceAll(text, secret[:end], "***")
		}
	}
	return text
}
