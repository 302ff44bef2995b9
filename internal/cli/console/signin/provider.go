// Package signin is the shared console's sign-in: OpenID Connect, sessions, and the passes for shared hosts.
package signin

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"dormouse.dev/dormouse/internal/cli/console/rbac"
)

const (
	providerTimeout = 10 * time.Second
	maxGroups       = 1000
	maxNameLength   = 253
)

// Settings are the chart's values under console.
type Settings struct {
	// URL is the console's address, as browsers know it.
	URL                            string
	Issuer, ClientID, ClientSecret string
	// CertificateAuthority, in PEM, takes the place of the public ones.
	CertificateAuthority string
	// Scopes are asked for besides openid.
	Scopes                     []string
	UsernameClaim, GroupsClaim string
	// Prefix is put before the names of people and groups.
	Prefix        string
	SessionLength time.Duration
}

// Check returns the first setting with which sign-in could not work, or would not be safe.
func (s *Settings) Check() error {
	own, err := url.Parse(s.URL)
	switch {
	case s.Issuer == "" || s.ClientID == "" || s.URL == "":
		return errors.New("the shared console never runs without sign-in; set console.url, console.oidc.issuer and console.oidc.clientID")
	case err != nil || own.Host == "" || s.URL != own.Scheme+"://"+strings.ToLower(own.Host):
		return fmt.Errorf("console.url is %q; write only a scheme and a host, in lower case, such as https://dormouse.example.com", s.URL)
	case own.Scheme != "https" && (own.Scheme != "http" || !strings.HasSuffix("."+own.Hostname(), ".localhost")):
		return errors.New("console.url must start with https://, unless its host ends in localhost; others could otherwise read the sign-in")
	case own.Port() == "443" || own.Port() == "80":
		return errors.New("console.url has the default port, which browsers leave out; do so too")
	case !strings.HasPrefix(s.Issuer, "https://"):
		return errors.New("console.oidc.issuer must start with https://")
	case strings.HasPrefix(s.Prefix, "system:"):
		return errors.New("console.oidc.prefix cannot start with system:, which is for the cluster's own users; use oidc: or another")
	case s.SessionLength < time.Second:
		return errors.New("console.sessionLength must be at least 1s")
	}
	return nil
}

// mayBe reports whether the console may act under a name that has the prefix. The policy dormouse-console-people says the same.
// With no prefix, every name with a colon is kept out, since distributions give those to their administrators.
func (s *Settings) mayBe(name string) bool {
	return !strings.HasPrefix(name, "system:") && (s.Prefix != "" || !strings.Contains(name, ":")) && len(name) <= maxNameLength
}

// provider is the identity provider.
type provider struct {
	*Settings
	http *http.Client
	// discovered is nil until the provider has first answered. The console starts even while it is down.
	discovered atomic.Pointer[oidc.Provider]
}

func newProvider(settings *Settings) (*provider, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if settings.CertificateAuthority != "" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(settings.CertificateAuthority)) {
			return nil, errors.New("console.oidc.certificateAuthority has no certificate; give it in PEM, as with --set-file")
		}
	}
	return &provider{Settings: settings, http: &http.Client{Transport: transport, Timeout: providerTimeout}}, nil
}

// discover reads the provider's configuration. It is read for every sign-in, so that nobody is sent to a provider that is down.
func (p *provider) discover(ctx context.Context) (*oidc.Provider, error) {
	found, err := oidc.NewProvider(oidc.ClientContext(ctx, p.http), p.Issuer)
	if err != nil {
		return nil, &refusal{
			http.StatusBadGateway, "The identity provider does not answer",
			"Try again in a moment. If this lasts, tell whoever runs Dormouse: " + err.Error(),
		}
	}
	p.discovered.Store(found)
	return found, nil
}

func (p *provider) client(found *oidc.Provider) *oauth2.Config {
	return &oauth2.Config{
		ClientID:     p.ClientID,
		ClientSecret: p.ClientSecret,
		Endpoint:     found.Endpoint(),
		RedirectURL:  p.URL + callbackPath,
		Scopes:       append([]string{oidc.ScopeOpenID}, p.Scopes...),
	}
}

// redeem exchanges a code for the person that the provider vouches for.
func (p *provider) redeem(ctx context.Context, code string, begun *attempt) (person rbac.Person, err error) {
	ctx = oidc.ClientContext(ctx, p.http)
	found := p.discovered.Load()
	if found == nil {
		found, err = p.discover(ctx)
		if err != nil {
			return person, err
		}
	}
	tokens, err := p.client(found).Exchange(ctx, code, oauth2.VerifierOption(begun.Verifier))
	// A provider's description of the error may quote the client's secret, so only the code is shown.
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return person, &refusal{
			http.StatusBadGateway, "The identity provider refused the console",
			fmt.Sprintf("It answered %s %.40s. Try again. If this lasts, the console's client ID or secret is wrong.",
				refused.Response.Status, refused.ErrorCode),
		}
	}
	if err != nil {
		return person, &refusal{http.StatusBadGateway, "The identity provider does not answer", "Try again in a moment: " + err.Error()}
	}
	raw, _ := tokens.Extra("id_token").(string)
	token, err := found.Verifier(&oidc.Config{ClientID: p.ClientID}).Verify(ctx, raw)
	if _, expired := errors.AsType[*oidc.TokenExpiredError](err); expired {
		return person, &refusal{
			http.StatusUnauthorized, "The provider's token has expired",
			"Try again. If this lasts, the clock of the provider or of the cluster is wrong.",
		}
	}
	if err == nil && token.Nonce != begun.Nonce {
		err = errors.New("it is from another sign-in")
	}
	if err != nil {
		return person, &refusal{
			http.StatusUnauthorized, "The provider's token is not valid for this console",
			"Tell whoever runs Dormouse: " + err.Error(),
		}
	}
	var claims map[string]any
	if err := token.Claims(&claims); err != nil {
		return person, err
	}
	return p.personOf(claims)
}

// personOf reads the claims as Kubernetes' own OpenID Connect authenticator would.
func (s *Settings) personOf(claims map[string]any) (person rbac.Person, _ error) {
	refuse := func(text string, args ...any) error {
		return &refusal{http.StatusForbidden, "You cannot use this console", fmt.Sprintf(text, args...)}
	}
	name, _ := claims[s.UsernameClaim].(string)
	person.Name = s.Prefix + name
	verified, saysSo := claims["email_verified"]
	switch {
	case name == "":
		return person, refuse("The provider's token has no claim %s. An administrator can set console.oidc.usernameClaim or scopes.", s.UsernameClaim)
	case s.UsernameClaim == "email" && saysSo && verified != true:
		return person, refuse("The provider has not verified the address %s. Verify it there.", name)
	case !s.mayBe(person.Name):
		return person, refuse("The console may not act as %.300s, since such names are kept for the cluster itself.", person.Name)
	}
	groups, isList := claims[s.GroupsClaim].([]any)
	if !isList {
		groups = []any{claims[s.GroupsClaim]}
	}
	if len(groups) > maxGroups {
		return person, refuse("You are in more than %d groups. An administrator can have the provider send only those that matter.", maxGroups)
	}
	for _, group := range groups {
		if name, _ := group.(string); name != "" && s.mayBe(s.Prefix+name) {
			person.Groups = append(person.Groups, s.Prefix+name)
		}
	}
	slices.Sort(person.Groups)
	person.Groups = slices.Compact(person.Groups)
	return person, nil
}
