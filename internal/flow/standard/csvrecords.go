package standard

import (
	"encoding/csv"
	"slices"
	"strings"
)

// recordReader reads the rows of a CSV text, with each cell as it was written.
type recordReader struct {
	*csv.Reader
	text string
}

// next reads the next row that is not blank. A spreadsheet saves a blank row as a line of delimiters. In a table of
// one column, an empty cell is written in quotes, so that it is not taken for a blank row.
func (r recordReader) next() ([]string, error) {
	for {
		start := r.InputOffset()
		record, err := r.Read()
		if err != nil {
			return nil, err
		}
		written := r.text[start:r.InputOffset()]
		if slices.ContainsFunc(record, hasContent) || len(record) == 1 && strings.Contains(written, `"`) {
			restoreLineEnds(record, written)
			return record, nil
		}
	}
}

func hasContent(cell string) bool { return strings.TrimSpace(cell) != "" }

// restoreLineEnds puts back the carriage returns that encoding/csv removes from line ends inside quoted cells. written
// is the text that record was read from.
func restoreLineEnds(record []string, written string) {
	// The reader has skipped any empty lines before the record.
	for strings.HasPrefix(written, "\n") || strings.HasPrefix(written, "\r\n") {
		_, written, _ = strings.Cut(written, "\n")
	}
	for i, cell := range record {
		if !strings.Contains(cell, "\n") {
			continue
		}
		lines := strings.Split(cell, "\n")
		for n := range len(lines) - 1 {
			var original string
			original, written, _ = strings.Cut(written, "\n")
			if strings.HasSuffix(original, "\r") {
				lines[n] += "\r"
			}
		}
		record[i] = strings.Join(lines, "\n")
	}
}
