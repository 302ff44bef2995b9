//go:build linux

package gateway

import (
	_ "embed"
	"html/template"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
)

// The page has no script. Anyone whom an Ingress admits may see it, so it names a group and its parts, and never says what
// is wrong with one.
//
//go:embed waitingpage.html
var waitingPageSource string

var waitingPage = template.Must(template.New("page").Parse(waitingPageSource))

// waitingPageData is empty for a target that is not in a group.
type waitingPageData struct {
	Name    string
	Parts   []partProgress
	Usually string
}

type partProgress struct {
	Name, Progress string
	IsReady        bool
}

// renderWaitingPage returns what a browser is shown during a slow wake.
func (g *Gateway) renderWaitingPage(view *view) string {
	var data waitingPageData
	if group := view.Spec.Group; group != nil {
		data.Name = group.Name
		if group.WakeSeconds > 0 {
			data.Usually = duration.HumanDuration(time.Duration(group.WakeSeconds) * time.Second)
		}
		parts := groupBackend{view: view, directory: g.directory}
		for _, part := range group.Parts {
			progress := partProgress{Name: part.Name, Progress: "waiting", IsReady: parts.isReady(part)}
			switch {
			case progress.IsReady:
				progress.Progress = "ready"
			case part.Failed:
				progress.Progress = "cannot start"
			case len(parts.podsOf(part)) > 0:
				progress.Progress = "starting"
			}
			data.Parts = append(data.Parts, progress)
		}
	}
	var page strings.Builder
	// This cannot fail: the data fits the template, and the writer takes everything.
	_ = waitingPage.Execute(&page, data)
	return page.String()
}
