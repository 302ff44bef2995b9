package adb

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// The versions of the protocol. From VersionNoChecksums on, checksums are left at zero.
const (
	VersionChecksums   = 0x01000000
	VersionNoChecksums = 0x01000001
)

// Greeting is the content of a Connect message, in which each side describes itself.
type Greeting struct {
	Version, MaxPayload uint32
	// Banner is like "device::ro.product.model=M;features=shell_v2,cmd".
	Banner string
}

// ParseGreeting parses a Connect message.
func ParseGreeting(message Message) (Greeting, error) {
	banner := strings.TrimRight(string(message.Payload), "\x00")
	if message.Command != Connect || message.Arg1 < MaxGreeting || !utf8.ValidString(banner) {
		return Greeting{}, fmt.Errorf("%w: this is no greeting", ErrMalformed)
	}
	return Greeting{Version: message.Arg0, MaxPayload: min(message.Arg1, MaxPayload), Banner: banner}, nil
}

// Message returns g as a Connect message.
func (g Greeting) Message() Message {
	return Message{Command: Connect, Arg0: g.Version, Arg1: g.MaxPayload, Payload: []byte(g.Banner)}
}

// cutFeatures splits the banner around its list of features.
func (g Greeting) cutFeatures() (before string, features []string, after string) {
	const key = "features="
	for at := range len(g.Banner) {
		if !strings.HasPrefix(g.Banner[at:], key) || at > 0 && g.Banner[at-1] != ':' && g.Banner[at-1] != ';' {
			continue
		}
		list, _, _ := strings.Cut(g.Banner[at+len(key):], ";")
		return g.Banner[:at+len(key)], strings.FieldsFunc(list, func(r rune) bool { return r == ',' }), g.Banner[at+len(key)+len(list):]
	}
	return g.Banner, nil, ""
}

// Without returns the greeting with one feature removed.
func (g Greeting) Without(feature string) Greeting {
	before, features, after := g.cutFeatures()
	g.Banner = before + strings.Join(slices.DeleteFunc(features, func(f string) bool { return f == feature }), ",") + after
	return g
}

// Covers reports whether a device that greets with g supports everything that a client was told in promised.
func (g Greeting) Covers(promised Greeting) bool {
	_, have, _ := g.cutFeatures()
	_, want, _ := promised.cutFeatures()
	return g.Version >= promised.Version && g.MaxPayload >= promised.MaxPayload &&
		!slices.ContainsFunc(want, func(feature string) bool { return !slices.Contains(have, feature) })
}
