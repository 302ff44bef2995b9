package script

import (
	"bytes"
	"encoding/json"
	htmltemplate "html/template"
	"io"
	"strings"
	texttemplate "text/template"

	"dormouse.dev/dormouse/internal/flow/value"
)

type templates interface {
	ExecuteTemplate(to io.Writer, name string, data any) error
}

// compileTemplates parses the job's templates as one set, so that they can call each other by name.
func compileTemplates(job *Job) (templates, error) {
	functions := map[string]any{
		"upper": strings.ToUpper,
		"lower": strings.ToLower,
		"trim":  strings.TrimSpace,
		"json": func(data any) (string, error) {
			text, err := json.Marshal(data)
			return string(text), err
		},
	}
	html := htmltemplate.New("").Funcs(functions).Option("missingkey=error")
	text := texttemplate.New("").Funcs(functions).Option("missingkey=error")
	for _, source := range job.Templates {
		if _, err := text.New(source.Name).Parse(source.Content); err != nil {
			return nil, err
		}
		if _, err := html.New(source.Name).Parse(source.Content); err != nil {
			return nil, err
		}
	}
	if job.HTML {
		return html, nil
	}
	return text, nil
}

func render(job *Job) (value.Value, error) {
	set, err := compileTemplates(job)
	if err != nil {
		return value.Value{}, err
	}
	var output bytes.Buffer
	err = set.ExecuteTemplate(&output, job.Entry, toTemplate(job.Input))
	return value.OfString(output.String()), err
}

// toTemplate converts a value to plain Go types. Whole numbers become integers, which templates can compare with
// integer literals, and which print without an exponent.
func toTemplate(v value.Value) any {
	switch v.Kind() {
	case value.Boolean:
		return v.Truthy()
	case value.Number:
		if whole, ok := v.Int(); ok {
			return whole
		}
		if huge := v.BigInt(); huge != nil {
			return huge
		}
		return v.Float()
	case value.String:
		return v.Text()
	case value.Array:
		items := make([]any, len(v.Items()))
		for i, item := range v.Items() {
			items[i] = toTemplate(item)
		}
		return items
	case value.Object:
		fields := map[string]any{}
		for key, field := range v.Fields() {
			fields[key] = toTemplate(field)
		}
		return fields
	default:
		return nil
	}
}
