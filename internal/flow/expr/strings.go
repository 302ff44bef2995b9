package expr

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var errUnclosedString = errors.New("a string has no closing quote")

func (p *parser) atQuote() bool {
	p.skipSpace()
	return strings.HasPrefix(p.rest, "'") || strings.HasPrefix(p.rest, `"`)
}

// quoted reads a string literal. An unknown escape such as \d is kept as written, so that regular expressions need no
// double backslashes.
func (p *parser) quoted() string {
	var text []byte
	for i, quote := 1, p.rest[0]; i < len(p.rest); i++ {
		b := p.rest[i]
		if b == quote {
			p.rest = p.rest[i+1:]
			return string(text)
		}
		if b == '\\' && i+1 < len(p.rest) {
			if at := strings.IndexByte(`nrt\'"`, p.rest[i+1]); at >= 0 {
				i, b = i+1, "\n\r\t\\'\""[at]
			}
		}
		text = append(text, b)
	}
	p.fail(errUnclosedString)
	return ""
}

// standardEscape matches an escape of RFC 9535, other than that of a quote. A surrogate must be one of a pair.
var standardEscape = regexp.MustCompile(
	`^\\(?:[bfnrt/\\]|u(?i:[0-9a-ce-f][0-9a-f]{3}|d[0-7][0-9a-f]{2})|u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2}))`)

// standardString reads a string literal as RFC 9535 defines it, which is with the escapes of JSON.
func (p *parser) standardString() string {
	quote := p.rest[:1]
	var text strings.Builder
	for rest := p.rest[1:]; rest != ""; {
		piece := rest[:1]
		used := 1
		switch {
		case piece == quote:
			p.rest = rest[1:]
			return text.String()
		case piece < " ":
			p.fail(errors.New(`a string in a path has a control character; write it as an escape, such as \n`))
			return ""
		case strings.HasPrefix(rest, `\`+quote):
			piece = quote
			used = 2
		case piece == `\`:
			escape := standardEscape.FindString(rest)
			if escape == "" || json.Unmarshal([]byte(`"`+escape+`"`), &piece) != nil {
				p.fail(fmt.Errorf(`%.2s is not an escape that a string in a path may have; for a backslash write \\`, rest))
				return ""
			}
			used = len(escape)
		}
		text.WriteString(piece)
		rest = rest[used:]
	}
	p.fail(errUnclosedString)
	return ""
}
