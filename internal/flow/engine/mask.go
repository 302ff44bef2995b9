package engine

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"dormouse.dev/dormouse/internal/flow/value"
)

const (
	masked = "***"
	// shortestSecret is the minimum length of a secret that is masked. A shorter one would match all over ordinary
	// text.
	shortestSecret = 4
)

// credentialNames are name suffixes. A field or header whose name ends with one of them is always masked.
var credentialNames = []string{
	"authorization",
	"cookie",
	"password",
	"secret",
	"token",
	"apikey",
	"api-key",
	"api_key",
	"hmackey",
	"last-applied-configuration",
}

// masker hides a flow's secrets in logs, traces and status, including their JSON, URL and base64 encodings.
type masker struct{ replacer *strings.Replacer }

func newMasker(secrets []string) masker {
	var spellings []string
	for _, secret := range secrets {
		if trimmed := strings.TrimSpace(secret); len(trimmed) >= shortestSecret {
			quoted := value.OfString(trimmed).String()
			spellings = append(
				spellings,
				trimmed,
				quoted[1:len(quoted)-1],
				url.QueryEscape(trimmed),
				url.PathEscape(trimmed),
				base64.RawStdEncoding.EncodeToString([]byte(secret)),
			)
		}
	}
	// Replace the longest first, because one secret may be a prefix of another.
	slices.SortFunc(spellings, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, spelling := range spellings {
		pairs = append(pairs, spelling, masked)
	}
	return masker{strings.NewReplacer(pairs...)}
}

func (m masker) text(text string) string { return m.replacer.Replace(text) }

func isCredential(name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(credentialNames, func(ending string) bool { return strings.HasSuffix(name, ending) })
}

func (m masker) value(message value.Value) value.Value {
	return message.Rewrite(func(v value.Value) value.Value {
		switch v.Kind() {
		case value.String:
			return value.OfString(m.text(v.Text()))
		case value.Object:
			keys := slices.Clone(v.Keys())
			items := slices.Clone(v.Items())
			isSecret := v.Get("kind").Text() == "Secret"
			for i, key := range keys {
				if isSecret && (key == "data" || key == "stringData") {
					items[i] = value.OfString(masked)
				}
				header := key == "value" && isCredential(v.Get("key").Text())
				keys[i] = m.text(key)
				if (header || isCredential(key)) && items[i].Kind() == value.String && items[i].Truthy() {
					items[i] = value.OfString(masked)
				}
			}
			return value.OfObject(keys, items)
		default:
			return v
		}
	})
}
