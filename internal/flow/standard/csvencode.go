package standard

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"strings"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

type csvEncodeSettings struct {
	Delimiter      string   `json:"delimiter" default:"comma" enum:"comma,semicolon,tab,pipe"`
	Columns        []string `json:"columns" description:"Defaults to every field, in the order first seen."`
	OmitHeader     bool     `json:"omitHeader"`
	FailOnMissing  bool     `json:"failOnMissing"`
	EscapeFormulas bool     `json:"escapeFormulas" default:"true" description:"Puts an apostrophe before text that a spreadsheet would run."`
}

type withRows struct {
	withContext
	Rows []value.Value `json:"rows" required:"true"`
}

type encodedTable struct {
	encoded
	Columns []string `json:"columns"`
	Count   int      `json:"count"`
}

func csvEncode(n *component.Node, settings csvEncodeSettings) error {
	transform(n, "request", "response", func(_ context.Context, in withRows) (encodedTable, error) {
		columns, err := settings.columns(in.Rows)
		var text strings.Builder
		writer := csv.NewWriter(&text)
		writer.Comma = delimiters[settings.Delimiter]
		write := func(cell func(column string) value.Value) {
			record := make([]string, len(columns))
			for i, column := range columns {
				record[i] = settings.cell(cell(column))
			}
			if len(record) == 1 && record[0] == "" {
				// The writer would make this an empty line, which readers skip.
				writer.Flush()
				text.WriteString(`""` + "\n")
			} else {
				err = cmp.Or(err, writer.Write(record))
			}
			if text.Len() > value.MaxSize {
				err = value.ErrTooLarge
			}
		}
		if !settings.OmitHeader {
			write(value.OfString)
		}
		for i := 0; i < len(in.Rows) && err == nil; i++ {
			write(func(column string) value.Value {
				cell, found := in.Rows[i].Lookup(column)
				if !found && settings.FailOnMissing {
					err = fmt.Errorf("rows[%d] has no %s", i, column)
				}
				return cell
			})
		}
		writer.Flush()
		return encodedTable{encoded{in.withContext, text.String()}, columns, len(in.Rows)}, invalid(err)
	})
	return nil
}

func (s csvEncodeSettings) columns(rows []value.Value) ([]string, error) {
	columns := s.Columns
	seen := map[string]bool{}
	for i, row := range rows {
		if row.Kind() != value.Object {
			return nil, fmt.Errorf("rows[%d]: want an object, not %s", i, row.Kind().Phrase())
		}
		for _, key := range row.Keys() {
			if len(s.Columns) == 0 && !seen[key] {
				columns = append(columns, key)
				seen[key] = true
			}
		}
	}
	if len(columns) > maxColumns {
		return nil, fmt.Errorf("that makes %d columns, and the most is %d; set columns", len(columns), maxColumns)
	}
	return columns, nil
}

func (s csvEncodeSettings) cell(v value.Value) string {
	text := v.Text()
	if _, numeric := value.ParseNumber(text); s.EscapeFormulas && !numeric && strings.IndexAny(text, "=+-@\t\r") == 0 {
		return "'" + text
	}
	return text
}
