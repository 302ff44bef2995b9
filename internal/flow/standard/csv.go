package standard

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	texttransform "golang.org/x/text/transform"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

const maxColumns = 1024

var delimiters = map[string]rune{"comma": ',', "semicolon": ';', "tab": '\t', "pipe": '|'}

// thousands matches a number such as 1.234. In locales where spreadsheets separate cells with semicolons, the point
// groups thousands, so the number is ambiguous and is left as text.
var thousands = regexp.MustCompile(`^-?[1-9]\d{0,2}\.\d{3}$`)

type csvDecodeSettings struct {
	Delimiter   string `json:"delimiter" default:"auto" enum:"auto,comma,semicolon,tab,pipe"`
	NoHeader    bool   `json:"noHeader" description:"Names the columns column1, column2 and so on."`
	TrimSpace   bool   `json:"trimSpace"`
	LazyQuotes  bool   `json:"lazyQuotes"`
	AllowRagged bool   `json:"allowRagged" description:"Fills short rows, and adds columns for long ones."`
	InferTypes  bool   `json:"inferTypes" description:"Reads true, false, and numbers as JSON writes them."`
	MaxRows     int    `json:"maxRows" minimum:"1" description:"A table with more rows is an error. By default, only the size of a message limits them."`
}

type table struct {
	withContext
	Rows    []value.Value `json:"rows"`
	Headers []string      `json:"headers"`
	Count   int           `json:"count"`
}

func csvDecode(n *component.Node, settings csvDecodeSettings) error {
	transform(n, "request", "response", func(_ context.Context, in encoded) (table, error) {
		result, err := settings.decode(in.Encoded)
		result.withContext = in.withContext
		return result, invalid(err)
	})
	return nil
}

func (s csvDecodeSettings) reader(text string, delimiter rune) recordReader {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma = delimiter
	reader.LazyQuotes = s.LazyQuotes
	reader.FieldsPerRecord = -1
	reader.TrimLeadingSpace = s.TrimSpace && delimiter != '\t'
	return recordReader{reader, text}
}

// delimiter determines the text's delimiter. It also returns the text without Excel's leading "sep=" line, if there is
// one.
func (s csvDecodeSettings) delimiter(text string) (_ rune, rest string, err error) {
	first, after, _ := strings.Cut(text, "\n")
	if declared, ok := strings.CutPrefix(strings.TrimRight(first, "\r"), "sep="); ok && len(declared) == 1 {
		return rune(declared[0]), "\n" + after, nil
	}
	if s.Delimiter != "auto" {
		return delimiters[s.Delimiter], text, nil
	}
	// Start the sample at the first row that contains something other than delimiters and spaces.
	blank := len(text) - len(strings.TrimLeft(text, ",;\t| \r\n"))
	sample := text[strings.LastIndexByte(text[:blank], '\n')+1:]
	// even lists the delimiters that split every sampled row into the same number of cells.
	var even []string
	likeliest, most := "comma", []int{}
	for _, name := range slices.Sorted(maps.Keys(delimiters)) {
		widths := s.widths(sample, delimiters[name])
		if len(widths) > 1 && widths[0] > 1 && slices.Min(widths) == slices.Max(widths) {
			even = append(even, name)
		}
		// Otherwise prefer the delimiter that gives the most cells, comparing row by row. A first row of one cell may
		// be a title, so the rows below it decide, and decode then reports the title as a mistake.
		if slices.Compare(widths, most) > 0 {
			likeliest, most = name, widths
		}
	}
	if len(even) > 1 {
		return 0, "", fmt.Errorf("its rows can be split at each %s; set delimiter to the right one", strings.Join(even, " or "))
	}
	if len(even) == 1 {
		likeliest = even[0]
	}
	return delimiters[likeliest], text, nil
}

// widths counts the cells of the first rows, with zero for a row that cannot be read.
func (s csvDecodeSettings) widths(text string, delimiter rune) (widths []int) {
	const sampledRows = 20
	for reader := s.reader(text, delimiter); len(widths) < sampledRows; {
		record, err := reader.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			record = nil
		}
		widths = append(widths, len(record))
	}
	return widths
}

func (s csvDecodeSettings) decode(raw string) (result table, err error) {
	text, _, err := texttransform.String(unicode.BOMOverride(texttransform.Nop), strings.TrimPrefix(raw, "\ufeff"))
	if err != nil || !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return result, errors.New("this is not UTF-8 text; save the file as CSV UTF-8")
	}
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	delimiter, text, err := s.delimiter(text)
	if err != nil {
		return result, err
	}
	reader := s.reader(text, delimiter)
	size := 0
	for {
		record, err := reader.next()
		if errors.Is(err, io.EOF) {
			return result, nil
		} else if err != nil {
			return result, fmt.Errorf("%w; check the setting delimiter, or set lazyQuotes", err)
		}
		if result.Headers == nil {
			result.Headers, err = s.headers(record, s.width(text, delimiter))
			if err != nil {
				return result, err
			}
			if !s.NoHeader {
				continue
			}
		}
		if s.MaxRows > 0 && result.Count == s.MaxRows {
			return result, fmt.Errorf("it has more rows than maxRows, which is %d; raise that, or remove it", s.MaxRows)
		}
		if len(record) != len(result.Headers) && !s.AllowRagged {
			line, _ := reader.FieldPos(0)
			return result, fmt.Errorf(
				"line %d has %d fields, and the first row has %d; "+
					"remove any title above the header, check the setting delimiter, or set allowRagged",
				line, len(record), len(result.Headers))
		}
		row := s.row(result.Headers, record, delimiter)
		size += row.Size()
		if size > value.MaxSize {
			return result, value.ErrTooLarge
		}
		result.Rows = append(result.Rows, row)
		result.Count++
	}
}

// width returns how many columns a ragged table needs, so that no cell with content is left out. It is zero for any
// other table.
func (s csvDecodeSettings) width(text string, delimiter rune) (width int) {
	if !s.AllowRagged {
		return 0
	}
	reader := s.reader(text, delimiter)
	for {
		record, err := reader.next()
		if err != nil {
			return width
		}
		for i, cell := range record {
			if hasContent(cell) {
				width = max(width, i+1)
			}
		}
	}
}

// headers returns a unique name for each cell of the first row, and for any further columns up to width.
func (s csvDecodeSettings) headers(record []string, width int) ([]string, error) {
	width = max(width, len(record))
	if width > maxColumns {
		return nil, fmt.Errorf("it has %d columns, and the most is %d", width, maxColumns)
	}
	for name, other := range delimiters {
		if len(record) == 1 &&
			s.Delimiter != "auto" &&
			other != delimiters[s.Delimiter] &&
			!s.NoHeader &&
			strings.ContainsRune(record[0], other) {
			return nil, fmt.Errorf("the header is one column with a %s in it; set delimiter to auto or %[1]s", name)
		}
	}
	if len(record) > 1 && !s.NoHeader && strings.TrimSpace(strings.Join(record[1:], "")) == "" {
		return nil, errors.New("the first row names only its first column; remove any title above the header, or set noHeader")
	}
	names := make([]string, width)
	copy(names, record)
	taken := map[string]bool{}
	for i, cell := range names {
		cell = strings.TrimSpace(cell)
		if cell == "" || s.NoHeader {
			cell = "column" + strconv.Itoa(i+1)
		}
		names[i] = cell
		for again := 2; taken[names[i]]; again++ {
			names[i] = cell + "_" + strconv.Itoa(again)
		}
		taken[names[i]] = true
	}
	return names, nil
}

func (s csvDecodeSettings) row(headers, record []string, delimiter rune) value.Value {
	row := value.NewObject(headers)
	for i := range headers {
		var cell string
		if i < len(record) {
			cell = record[i]
		}
		if s.TrimSpace {
			cell = strings.TrimSpace(cell)
		}
		row.Set(i, value.OfString(cell))
		if !s.InferTypes {
			continue
		}
		cell = strings.TrimSpace(cell)
		if number, ok := value.ParseNumber(cell); ok && (delimiter != ';' || !thousands.MatchString(cell)) {
			row.Set(i, number)
		} else if yes := strings.EqualFold(cell, "true"); yes || strings.EqualFold(cell, "false") {
			row.Set(i, value.OfBool(yes))
		}
	}
	return row.Value()
}
