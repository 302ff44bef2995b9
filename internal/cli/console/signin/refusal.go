package signin

import (
	"errors"
	"html/template"
	"log/slog"
	"net/http"
)

// refusal is an error that a person is shown as a page.
type refusal struct {
	Status      int
	Title, Text string
}

func (r *refusal) Error() string { return r.Title + ". " + r.Text }

// refusalPage has its style inline, because it is also served under the name of a shared host.
var refusalPage = template.Must(template.New("").Parse(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{{.Title}}</title>
<main style="font: 15px/1.5 system-ui, sans-serif; max-width: 560px; margin: 20vh auto; padding: 0 24px; overflow-wrap: anywhere">
<h1 style="font-size: 20px">{{.Title}}</h1>
<p>{{.Text}}</p>
<p><a href="{{.Console}}">Go to the console</a></p>
</main>
`))

// page returns a handler that shows serve's error, if there is one.
func (s *Service) page(serve func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		response.Header().Set("Cache-Control", "no-store")
		err := serve(response, request)
		if err == nil {
			return
		}
		refused, ok := errors.AsType[*refusal](err)
		if !ok {
			slog.Error("a sign-in failed", "error", err)
			refused = &refusal{http.StatusServiceUnavailable, "Sign-in does not work just now", "Try again in a moment. The console's log says why."}
		}
		response.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'")
		response.Header().Set("Content-Type", "text/html; charset=utf-8")
		response.WriteHeader(refused.Status)
		_ = refusalPage.Execute(response, map[string]string{"Title": refused.Title, "Text": refused.Text, "Console": s.provider.URL})
	})
}
