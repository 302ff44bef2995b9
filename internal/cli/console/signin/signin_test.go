package signin

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestClaimsBecomeAPerson(t *testing.T) {
	for _, c := range [][3]string{
		{"oidc:", `{"email": "a@b", "groups": ["x", "system:masters", "x", 7]}`, "{oidc:a@b [oidc:system:masters oidc:x]}"},
		{"", `{"email": "a@b", "groups": ["x", "system:masters", "kubeadm:cluster-admins"]}`, "{a@b [x]}"},
		{"", `{"email": "a@b", "email_verified": true, "groups": "x"}`, "{a@b [x]}"},
		{"sys", `{"email": "a@b", "groups": ["tem:masters"]}`, "{sysa@b []}"},
		{"", `{"email": "system:admin"}`, "kept for the cluster"},
		{"", `{"email": "a@b", "email_verified": false}`, "not verified"},
		{"", `{"email": "a@b", "email_verified": "false"}`, "not verified"},
		{"oidc:", `{"sub": "1"}`, "no claim email"},
	} {
		var claims map[string]any
		_ = json.Unmarshal([]byte(c[1]), &claims)
		person, err := (&Settings{Prefix: c[0], UsernameClaim: "email", GroupsClaim: "groups"}).personOf(claims)
		got := fmt.Sprint(person)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c[2]) {
			t.Errorf("%s gives %s, want %s", c[1], got, c[2])
		}
	}
}

func TestOnlyASafeAddressIsTaken(t *testing.T) {
	for address, valid := range map[string]bool{
		"https://dormouse.example.com": true, "http://console.localhost:8080": true, "http://localhost:7000": true,
		"": false, "http://dormouse.example.com": false, "http://notlocalhost": false, "https://example.com/": false, "example.com": false,
		"https://example.com:443": false, "https://Example.com": false,
	} {
		settings := Settings{URL: address, Issuer: "https://id.example.com", ClientID: "dormouse", SessionLength: time.Hour}
		if err := settings.Check(); (err == nil) != valid {
			t.Errorf("%q gives %v", address, err)
		}
	}
}
