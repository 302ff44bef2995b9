package standard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/script"
	"dormouse.dev/dormouse/internal/flow/value"
)

type scriptLimits struct {
	TimeoutSeconds float64 `json:"timeoutSeconds" default:"5" minimum:"0.01" maximum:"300"`
	MaxConcurrency int     `json:"maxConcurrency" default:"2" minimum:"1" maximum:"8" description:"Each call takes a process."`
}

// runner returns a function that runs jobs within the limits.
func (l scriptLimits) runner() func(context.Context, *script.Job) (value.Value, error) {
	limit := make(semaphore, l.MaxConcurrency)
	return func(ctx context.Context, job *script.Job) (value.Value, error) {
		if err := value.CheckText(job.Input); err != nil {
			return value.Value{}, invalid(err)
		}
		if err := limit.take(ctx); err != nil {
			return value.Value{}, err
		}
		defer limit.release()
		return script.Run(ctx, job, time.Duration(l.TimeoutSeconds*float64(time.Second)))
	}
}

type jsSettings struct {
	scriptLimits
	Script string `json:"script" description:"The body of a function of input, or a module whose default export is such a function."`
}

type jsRequest struct {
	withContext
	InputData value.Value `json:"inputData"`
}

type jsResponse struct {
	withContext
	OutputData value.Value `json:"outputData"`
}

func jsEval(n *component.Node, settings jsSettings) error {
	run := settings.runner()
	transform(n, "request", "response", func(ctx context.Context, in jsRequest) (jsResponse, error) {
		output, err := run(ctx, &script.Job{Script: settings.Script, Input: in.InputData})
		return jsResponse{in.withContext, output}, err
	})
	if settings.Script == "" {
		return errors.New("script is required")
	}
	return (&script.Job{Script: settings.Script}).Check()
}

type templateSettings struct {
	scriptLimits
	Templates []script.Template `json:"templates"`
	Partials  []script.Template `json:"partials" description:"Further templates, for the others to call."`
	Format    string            `json:"format" default:"html" enum:"html,text" description:"With html, data is escaped for where it stands."`
}

type renderRequest struct {
	withContext
	Template   string      `json:"template" description:"Defaults to the first."`
	RenderData value.Value `json:"renderData"`
}

type rendered struct {
	withContext
	Content string `json:"content"`
}

func goTemplate(n *component.Node, settings templateSettings) error {
	run := settings.runner()
	all := slices.Concat(settings.Partials, settings.Templates)
	transform(n, "request", "response", func(ctx context.Context, in renderRequest) (rendered, error) {
		entry := cmp.Or(in.Template, settings.Templates[0].Name)
		if !slices.ContainsFunc(settings.Templates, func(t script.Template) bool { return t.Name == entry }) {
			return rendered{}, invalid(fmt.Errorf("there is no template %q in the settings", entry))
		}
		content, err := run(ctx, &script.Job{Templates: all, Entry: entry, HTML: settings.Format == "html", Input: in.RenderData})
		return rendered{in.withContext, content.Text()}, err
	})
	if len(settings.Templates) == 0 {
		return errors.New("templates needs at least one, with a name and a content")
	}
	return (&script.Job{Templates: all}).Check()
}
