package expr

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
	"time"

	"dormouse.dev/dormouse/internal/flow/value"
)

type operation func(a, b value.Value) (value.Value, error)

type operator struct {
	token string
	// level is higher for an operator that binds tighter.
	level int
}

const powerLevel = 7

// operators is searched in order, so each token must come before any token that is a prefix of it.
var operators = []operator{
	{"**", powerLevel},
	{"||", 1},
	{"&&", 2},
	{"<<", 6},
	{">>", 6},
	{"&^", 6},
	{"==", 3},
	{"!=", 3},
	{"<=", 3},
	{">=", 3},
	{"=~", 3},
	{"<", 3},
	{">", 3},
	{"+", 4},
	{"-", 4},
	{"|", 5},
	{"^", 5},
	{"*", 6},
	{"/", 6},
	{"%", 6},
	{"&", 6},
}

var errDivision = errors.New("division by zero")

func (o operator) join(left, right term) (term, error) {
	switch o.token {
	case "&&", "||":
		return term{eval: func(s scope) (value.Value, error) {
			result, err := left.eval(s)
			if err == nil && result.Truthy() == (o.token == "&&") {
				result, err = right.eval(s)
			}
			return value.OfBool(result.Truthy()), err
		}}, nil
	case "==", "!=":
		equal := o.token == "=="
		return strict(left, right, func(a, b value.Value) (value.Value, error) { return value.OfBool(a.Equal(b) == equal), nil }), nil
	case "<", "<=", ">", ">=":
		return strict(left, right, ordering(o.token)), nil
	case "=~":
		return match(left, right)
	case "<<", ">>", "&", "&^", "|", "^":
		return strict(left, right, bitwise(o.token)), nil
	}
	return strict(left, right, arithmetic(o.token)), nil
}

// strict builds an operator that evaluates both operands, unlike && and ||.
func strict(left, right term, operate operation) term {
	return term{eval: func(s scope) (value.Value, error) {
		a, err := left.eval(s)
		if err != nil {
			return a, err
		}
		b, err := right.eval(s)
		if err != nil {
			return b, err
		}
		return operate(a, b)
	}}
}

func mismatch(token string, a, b value.Value) error {
	remedy := "convert one with string() or number()"
	if a.IsNull() || b.IsNull() {
		remedy = "check the path, or give it a fallback with default()"
	}
	return fmt.Errorf("%s does not take %s and %s; %s", token, a.Kind().Phrase(), b.Kind().Phrase(), remedy)
}

// ordering implements <, <=, > and >=. A comparison with null is false and not an error, so that a filter skips items
// that lack the field.
func ordering(token string) operation {
	// results has the answers for less, equal and greater.
	results := [3]bool{token[0] == '<', strings.HasSuffix(token, "="), token[0] == '>'}
	return func(a, b value.Value) (value.Value, error) {
		switch {
		case a.IsNull() || b.IsNull():
			return value.OfBool(false), nil
		case a.Kind() == value.Number && b.Kind() == value.Number:
			return value.OfBool(results[1+value.CompareNumbers(a, b)]), nil
		case a.Kind() == value.String && b.Kind() == value.String:
			return value.OfBool(results[1+strings.Compare(a.Text(), b.Text())]), nil
		}
		return a, mismatch(token, a, b)
	}
}

func match(left, right term) (term, error) {
	var fixed *regexp.Regexp
	if right.constant != nil {
		var err error
		fixed, err = regexp.Compile(right.constant.Text())
		if err != nil {
			return left, err
		}
	}
	return strict(left, right, func(a, b value.Value) (_ value.Value, err error) {
		if a.Kind() != value.String && !a.IsNull() || b.Kind() != value.String {
			return a, mismatch("=~", a, b)
		}
		pattern := fixed
		if pattern == nil {
			if len(b.Text()) > maxLength {
				return a, fmt.Errorf("the pattern is longer than %d characters", maxLength)
			}
			pattern, err = regexp.Compile(b.Text())
			if err != nil {
				return a, err
			}
		}
		return value.OfBool(!a.IsNull() && pattern.MatchString(a.Text())), nil
	}), nil
}

func bitwise(token string) operation {
	return func(a, b value.Value) (value.Value, error) {
		x, xWhole := a.Int()
		y, yWhole := b.Int()
		if !xWhole || !yWhole || y < 0 && (token == "<<" || token == ">>") {
			return a, fmt.Errorf("%s takes whole numbers, and shifts by no less than 0", token)
		}
		switch token {
		case "<<":
			if x<<y>>y != x {
				return a, errors.New("the result of << does not fit 64 bits; multiply by a power of 2 instead")
			}
			x <<= y
		case ">>":
			x >>= y
		case "&":
			x &= y
		case "&^":
			x &^= y
		case "|":
			x |= y
		default:
			x ^= y
		}
		return value.OfInt(x), nil
	}
}

func arithmetic(token string) operation {
	return func(a, b value.Value) (value.Value, error) {
		if a.Kind() == value.String && b.Kind() == value.String && (token == "+" || token == "-") {
			return textArithmetic(token, a, b)
		}
		if a.Kind() != value.Number || b.Kind() != value.Number {
			return a, mismatch(token, a, b)
		}
		x := a.Float()
		y := b.Float()
		var result float64
		switch token {
		case "+":
			result = x + y
		case "-":
			result = x - y
		case "*":
			result = x * y
		case "/":
			result = x / y
		case "%":
			result = math.Mod(x, y)
		default:
			result = math.Pow(x, y)
		}
		if y == 0 && (token == "/" || token == "%") {
			return a, errDivision
		}
		if max(math.Abs(x), math.Abs(y), math.Abs(result)) >= 1<<53 && !math.IsInf(result, 0) {
			if exact, ok := exactly(token, a.BigInt(), b.BigInt()); ok {
				return exact, nil
			}
		}
		return finite(result)
	}
}

// exactly repeats an operation with big integers, for operands or results that a float64 would round. It reports false
// if that is not possible.
func exactly(token string, x, y *big.Int) (value.Value, bool) {
	switch {
	case x == nil || y == nil:
		return value.Value{}, false
	case token == "+":
		x.Add(x, y)
	case token == "-":
		x.Sub(x, y)
	case token == "*":
		x.Mul(x, y)
	case token == "**" && y.Sign() >= 0:
		x.Exp(x, y, nil)
	case token == "%":
		x.Rem(x, y)
	case token == "/" && new(big.Int).Rem(x, y).Sign() == 0:
		x.Quo(x, y)
	default:
		return value.Value{}, false
	}
	return value.ParseNumber(x.String())
}

func finite(result float64) (value.Value, error) {
	if math.IsNaN(result) || math.IsInf(result, 0) {
		return value.Value{}, errors.New("the result is not a finite number")
	}
	return value.OfFloat(result), nil
}

// duration parses text such as 90s. Unlike time.ParseDuration, it requires a unit even for 0.
func duration(text string) (time.Duration, bool) {
	if text == "" || strings.IndexByte("smh", text[len(text)-1]) < 0 || strings.IndexByte("0123456789+-.", text[0]) < 0 {
		return 0, false
	}
	length, err := time.ParseDuration(text)
	return length, err == nil
}

// textArithmetic implements + and - for strings. It adds and subtracts RFC 3339 times and durations, and + concatenates
// any other strings.
func textArithmetic(token string, a, b value.Value) (value.Value, error) {
	seconds := func(length time.Duration) (value.Value, error) {
		return value.OfString(value.OfFloat(length.Seconds()).Text() + "s"), nil
	}
	left, leftIsLength := duration(a.Text())
	right, rightIsLength := duration(b.Text())
	if token == "-" {
		right = -right
	}
	if leftIsLength && rightIsLength {
		return seconds(left + right)
	}
	if leftIsLength || rightIsLength || token == "-" {
		from, fromErr := time.Parse(time.RFC3339, a.Text())
		to, toErr := time.Parse(time.RFC3339, b.Text())
		switch {
		case fromErr == nil && rightIsLength:
			return value.OfString(from.Add(right).Format(time.RFC3339Nano)), nil
		case token == "+" && toErr == nil && leftIsLength:
			return value.OfString(to.Add(left).Format(time.RFC3339Nano)), nil
		case token == "-" && fromErr == nil && toErr == nil:
			return seconds(from.Sub(to))
		case token == "-":
			return a, errors.New("- takes strings only if they are RFC 3339 times, or durations such as 90s")
		}
	}
	joined := value.OfString(a.Text() + b.Text())
	return joined, joined.CheckLimits()
}
