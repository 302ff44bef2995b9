package standard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

type encoded struct {
	withContext
	Encoded string `json:"encoded" required:"true"`
}

type decoded struct {
	withContext
	Decoded value.Value `json:"decoded"`
}

func jsonDecode(n *component.Node, _ none) error {
	transform(n, "request", "response", func(_ context.Context, in encoded) (decoded, error) {
		document, err := value.Parse([]byte(in.Encoded))
		return decoded{in.withContext, document}, invalid(err)
	})
	return nil
}

type withDocument struct {
	withContext
	Document value.Value `json:"document"`
}

func jsonEncode(n *component.Node, _ none) error {
	transform(n, "request", "response", func(_ context.Context, in withDocument) (encoded, error) {
		return encoded{in.withContext, in.Document.String()}, invalid(value.CheckText(in.Document))
	})
	return nil
}

type chunkSettings struct {
	ChunkSize int    `json:"chunkSize" default:"1000" minimum:"1" description:"In characters."`
	Overlap   *int   `json:"overlap" minimum:"0" description:"Characters repeated from the piece before. Defaults to a fifth of chunkSize."`
	SplitOn   string `json:"splitOn" default:"paragraph" enum:"paragraph,line,sentence,none" description:"Where to cut if possible."`
	MaxChunks int    `json:"maxChunks" default:"100000" minimum:"1" maximum:"100000" description:"A text that needs more is an error."`
}

type withText struct {
	withContext
	Text string `json:"text" required:"true"`
}

type chunk struct {
	Index int    `json:"index"`
	Text  string `json:"text"`
	Start int    `json:"start"`
	End   int    `json:"end"`
}

type chunked struct {
	withContext
	Chunks []chunk `json:"chunks"`
	Count  int     `json:"count"`
}

func textChunk(n *component.Node, settings chunkSettings) error {
	overlap := *cmp.Or(settings.Overlap, new(settings.ChunkSize/5))
	transform(n, "request", "response", func(_ context.Context, in withText) (chunked, error) {
		result := chunked{withContext: in.withContext}
		if !utf8.ValidString(in.Text) {
			return result, invalid(value.ErrNotText)
		}
		letters := []rune(in.Text)
		size := 0
		for start, end := 0, 0; end < len(letters); start = end - overlap {
			if result.Count == settings.MaxChunks {
				return result, invalid(fmt.Errorf("it makes more pieces than maxChunks, which is %d; raise that, or chunkSize", result.Count))
			}
			end = start + min(settings.ChunkSize, len(letters)-start)
			if end < len(letters) {
				// Cut only after the overlap, so that each chunk ends later than the previous one and the loop makes
				// progress.
				end = start + overlap + cutPoint(string(letters[start+overlap:end]), settings.SplitOn)
			}
			size += end - start
			if size > value.MaxSize {
				return result, value.ErrTooLarge
			}
			result.Chunks = append(result.Chunks, chunk{result.Count, string(letters[start:end]), start, end})
			result.Count++
		}
		return result, nil
	})
	if overlap >= settings.ChunkSize {
		return errors.New("overlap must be less than chunkSize")
	}
	return nil
}

// cutPoint returns the number of characters up to the last boundary in text. If text has no boundary of the kind
// splitOn, it tries the finer kinds in turn: paragraph, line, sentence, word.
func cutPoint(text, splitOn string) int {
	boundaries := [][]string{{"\n\n", "\n\r\n"}, {"\n"}, {". ", "! ", "? ", "。"}, {" "}}
	switch splitOn {
	case "line":
		boundaries = boundaries[1:]
	case "sentence":
		boundaries = boundaries[2:]
	case "none":
		boundaries = nil
	}
	for _, marks := range boundaries {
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
