package console

import (
	"bytes"
	"crypto/rand"
	"embed"
	"fmt"
	"net/http"
	"path"
	"strings"
)

var (
	//go:embed assets
	assets embed.FS
	//go:embed index.html
	page []byte
)

// contentTypes is used instead of the system's MIME table, because the registry of some Windows machines maps
// JavaScript to text/plain.
var contentTypes = map[string]string{
	".js":  "text/javascript; charset=utf-8",
	".css": "text/css; charset=utf-8",
	".svg": "image/svg+xml",
	".txt": "text/plain; charset=utf-8",
}

// policy is the Content-Security-Policy, which lets the page connect only to this server. It allows no Trusted Types
// policy, so the browser refuses to turn any string into markup. The nonce is for the import map, and for the styles
// that the terminal inserts.
const policy = "default-src 'none'; script-src 'self' 'nonce-%[1]s'; style-src 'self' 'nonce-%[1]s'; img-src 'self' blob:; " +
	"connect-src 'self' ws://%[2]s wss://%[2]s; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

func servePage(response http.ResponseWriter, request *http.Request) {
	nonce := rand.Text()
	response.Header().Set("Content-Security-Policy", fmt.Sprintf(policy, nonce, request.Host))
	response.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = response.Write(bytes.ReplaceAll(page, []byte("NONCE"), []byte(nonce)))
}

func serveAsset(response http.ResponseWriter, request *http.Request) {
	content, err := assets.ReadFile(strings.TrimPrefix(request.URL.Path, "/"))
	if err != nil {
		http.NotFound(response, request)
		return
	}
	response.Header().Set("Content-Type", contentTypes[path.Ext(request.URL.Path)])
	_, _ = response.Write(content)
}
