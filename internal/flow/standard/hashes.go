package standard

import (
	"context"
	"crypto/hmac"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"hash"
	"slices"
	"strconv"
	"strings"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
)

var hashAlgorithms = map[string]func() hash.Hash{"sha256": sha256.New, "sha512": sha512.New, "sha1": sha1.New, "md5": md5.New}

// digest returns the hash of data, or its HMAC if key is set.
func digest(algorithm, key, data string) []byte {
	newHash := hashAlgorithms[algorithm]
	sum := newHash()
	if key != "" {
		sum = hmac.New(newHash, []byte(key))
	}
	sum.Write([]byte(data))
	return sum.Sum(nil)
}

type hashRequest struct {
	withContext
	Data      string `json:"data" required:"true"`
	Algorithm string `json:"algorithm" default:"sha256" enum:"sha256,sha512,sha1,md5"`
	Encoding  string `json:"encoding" default:"hex" enum:"hex,base64,base64url"`
	HMACKey   string `json:"hmacKey" description:"Makes it an HMAC."`
}

type hashed struct {
	withContext
	Digest string `json:"digest"`
}

func hashNode(n *component.Node, _ none) error {
	encoders := map[string]func([]byte) string{
		"hex":       hex.EncodeToString,
		"base64":    base64.StdEncoding.EncodeToString,
		"base64url": base64.RawURLEncoding.EncodeToString,
	}
	transform(n, "request", "response", func(_ context.Context, in hashRequest) (hashed, error) {
		return hashed{in.withContext, encoders[in.Encoding](digest(in.Algorithm, in.HMACKey, in.Data))}, nil
	})
	return nil
}

type hmacSettings struct {
	Scheme           string `json:"scheme" default:"generic-sha256" enum:"generic-sha256,generic-sha1,github,stripe"`
	ToleranceSeconds int64  `json:"toleranceSeconds" default:"300" minimum:"1" description:"How far from now a Stripe signature's time may be."`
}

type signed struct {
	withContext
	Secret    string `json:"secret" required:"true"`
	Payload   string `json:"payload"`
	Signature string `json:"signature"`
}

type verdict struct {
	withContext
	Valid  bool   `json:"valid"`
	Reason string `json:"reason"`
}

func hmacVerify(n *component.Node, settings hmacSettings) error {
	transform(n, "request", "response", func(_ context.Context, in signed) (verdict, error) {
		if in.Secret == "" {
			return verdict{}, errors.New("secret is empty, so anyone could sign; give it a value")
		}
		reason := settings.verify(in, time.Now())
		return verdict{in.withContext, reason == "", reason}, nil
	})
	return nil
}

// verify returns the reason why a signature is invalid, or "" if it is valid.
func (s hmacSettings) verify(in signed, now time.Time) string {
	algorithm := "sha256"
	payload := in.Payload
	offered := []string{strings.TrimSpace(in.Signature)}
	switch s.Scheme {
	case "generic-sha1":
		algorithm = "sha1"
	case "github":
		var prefixed bool
		offered[0], prefixed = strings.CutPrefix(offered[0], "sha256=")
		if !prefixed {
			return "the signature does not start with sha256="
		}
	case "stripe":
		parts := map[string][]string{}
		for part := range strings.SplitSeq(in.Signature, ",") {
			name, text, _ := strings.Cut(strings.TrimSpace(part), "=")
			parts[name] = append(parts[name], text)
		}
		stamp := strings.Join(parts["t"], ",")
		at, err := strconv.ParseInt(stamp, 10, 64)
		if err != nil || at < now.Unix()-s.ToleranceSeconds || at > now.Unix()+s.ToleranceSeconds {
			return "the signature's time is missing, or too far from now"
		}
		payload = stamp + "." + payload
		offered = parts["v1"]
	}
	want := digest(algorithm, in.Secret, payload)
	if !slices.ContainsFunc(offered, func(signature string) bool {
		fromHex, _ := hex.DecodeString(signature)
		fromBase64, _ := base64.StdEncoding.DecodeString(signature)
		return len(signature) == 2*len(want) && hmac.Equal(fromHex, want) || hmac.Equal(fromBase64, want)
	}) {
		return "the signature does not match"
	}
	return ""
}
