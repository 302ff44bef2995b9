package standard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/script"
	"dormouse.dev/dormouse/internal/flow/value"
)

type encoded struct {
	carried
	Encoded string `json:"encoded" required:"true"`
}

type decoded struct {
	carried
	Decoded value.Value `json:"decoded"`
}

func jsonDecode(n *component.Node, _ none) error {
	transform(n, "request", "response", func(_ context.Context, in encoded) (decoded, error) {
		document, err := value.Parse([]byte(in.Encoded))
		return decoded{in.carried, document}, invalid(err)
	})
	return nil
}

type withDocument struct {
	carried
	Document value.Value `json:"document"`
}

func jsonEncode(n *component.Node, _ none) error {
	transform(n, "request", "response", func(_ context.Context, in withDocument) (encoded, error) {
		return encoded{in.carried, in.Document.String()}, nil
	})
	return nil
}

type chunkSettings struct {
	ChunkSize int    `json:"chunkSize" default:"1000" minimum:"1" description:"In characters."`
	Overlap   *int   `json:"overlap" minimum:"0" description:"Characters repeated from the piece before. Defaults to a fifth of chunkSize."`
	SplitOn   string `json:"splitOn" default:"paragraph" enum:"paragraph,line,sentence,none" description:"Where to cut if possible."`
	MaxChunks int    `json:"maxChunks" default:"500" minimum:"1" maximum:"100000"`
}

type withText struct {
	carried
	Text string `json:"text" required:"true"`
}

type chunk struct {
	Index int    `json:"index"`
	Text  string `json:"text"`
	Start int    `json:"start"`
	End   int    `json:"end"`
}

type chunked struct {
	carried
	Chunks    []chunk `json:"chunks"`
	Count     int     `json:"count"`
	Truncated bool    `json:"truncated"`
}

func textChunk(n *component.Node, settings chunkSettings) error {
	overlap := *cmp.Or(settings.Overlap, new(settings.ChunkSize/5))
	transform(n, "request", "response", func(_ context.Context, in withText) (chunked, error) {
		result := chunked{carried: in.carried}
		letters := []rune(in.Text)
		size := 0
		for start, end := 0, 0; end < len(letters); start = end - overlap {
			result.Truncated = result.Count == settings.MaxChunks
			if result.Truncated {
				break
			}
			end = start + min(settings.ChunkSize, len(letters)-start)
			if end < len(letters) {
				// Cutting past the overlap is what makes each piece end later than the last.
				end = start + overlap + cutPoint(string(letters[start+overlap:end]), settings.SplitOn)
			}
			size += end - start
			if size > value.MaxSize {
				return result, value.ErrTooLarge
			}
			result.Chunks = append(result.Chunks, chunk{result.Count, string(letters[start:end]), start, end})
			result.Count = result.Count + 1
		}
		return result, nil
	})
	if overlap >= settings.ChunkSize {
		return errors.New("overlap must be less than chunkSize")
	}
	return nil
}

// cutPoint returns how many characters of text lie before its last boundary, taking a lesser kind if it has none.
func cutPoint(text, splitOn string) int {
	boundaries := [][]string{{"\n\n", "\n\r\n"}, {"\n"}, {". ", "! ", "? ", "。"}, {" "}}
	for _, marks := range boundaries[map[string]int{"line": 1, "sentence": 2, "none": len(boundaries)}[splitOn]:] {
		end := 0
		for _, mark := range marks {
			if at := strings.LastIndex(text, mark); at >= 0 {
				end = max(end, at+len(mark))
			}
		}
		if end > 0 {
			return utf8.RuneCountInString(text[:end])
		}
	}
	return utf8.RuneCountInString(text)
}

type scriptLimits struct {
	TimeoutSeconds float64 `json:"timeoutSeconds" default:"5" minimum:"0.01" maximum:"300"`
	MaxConcurrency int     `json:"maxConcurrency" default:"2" minimum:"1" maximum:"8" description:"Each call takes a process."`
}

// runner returns a function that runs jobs within the limits.
func (l scriptLimits) runner() func(context.Context, *script.Job) (value.Value, error) {
	room := make(slots, l.MaxConcurrency)
	return func(ctx context.Context, job *script.Job) (value.Value, error) {
		if err := room.take(ctx); err != nil {
			return value.Value{}, err
		}
		defer room.release()
		return script.Run(ctx, job, time.Duration(l.TimeoutSeconds*float64(time.Second)))
	}
}

type jsSettings struct {
	scriptLimits
	Script string `json:"script" description:"The body of a function of input, or a module whose default export is such a function."`
}

type jsRequest struct {
	carried
	InputData value.Value `json:"inputData"`
}

type jsResponse struct {
	carried
	OutputData value.Value `json:"outputData"`
}

func jsEval(n *component.Node, settings jsSettings) error {
	run := settings.runner()
	transform(n, "request", "response", func(ctx context.Context, in jsRequest) (jsResponse, error) {
		output, err := run(ctx, &script.Job{Script: settings.Script, Input: in.InputData})
		return jsResponse{in.carried, output}, err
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
	carried
	Template   string      `json:"template" description:"Defaults to the first."`
	RenderData value.Value `json:"renderData"`
}

type rendered struct {
	carried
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
		return rendered{in.carried, content.Text()}, err
	})
	if len(settings.Templates) == 0 {
		return errors.New("templates needs at least one, with a name and a content")
	}
	return (&script.Job{Templates: all}).Check()
}
