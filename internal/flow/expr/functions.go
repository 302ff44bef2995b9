package expr

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"dormouse.dev/dormouse/internal/flow/value"
)

var constants = map[string]value.Value{
	"true":    value.OfBool(true),
	"false":   value.OfBool(false),
	"null":    {},
	"e":       value.OfFloat(math.E),
	"pi":      value.OfFloat(math.Pi),
	"phi":     value.OfFloat(math.Phi),
	"sqrt2":   value.OfFloat(math.Sqrt2),
	"sqrte":   value.OfFloat(math.SqrtE),
	"sqrtpi":  value.OfFloat(math.SqrtPi),
	"sqrtphi": value.OfFloat(math.SqrtPhi),
	"ln2":     value.OfFloat(math.Ln2),
	"log2e":   value.OfFloat(math.Log2E),
	"ln10":    value.OfFloat(math.Ln10),
	"log10e":  value.OfFloat(math.Log10E),
}

type arguments = []value.Value

type function struct {
	// takes has one letter for each argument: s for a string, n for a number, i for an integer, a for an array, and ?
	// for anything. The last optional arguments may be left out.
	takes    string
	optional int
	run      func(arguments) (value.Value, error)
}

var maths = map[string]func(float64) float64{
	"abs":         math.Abs,
	"ceil":        math.Ceil,
	"floor":       math.Floor,
	"round":       math.Round,
	"roundtoeven": math.RoundToEven,
	"trunc":       math.Trunc,
	"sqrt":        math.Sqrt,
	"cbrt":        math.Cbrt,
	"exp":         math.Exp,
	"exp2":        math.Exp2,
	"expm1":       math.Expm1,
	"log":         math.Log,
	"log2":        math.Log2,
	"log10":       math.Log10,
	"log1p":       math.Log1p,
	"logb":        math.Logb,
	"gamma":       math.Gamma,
	"sin":         math.Sin,
	"cos":         math.Cos,
	"tan":         math.Tan,
	"asin":        math.Asin,
	"acos":        math.Acos,
	"atan":        math.Atan,
	"sinh":        math.Sinh,
	"cosh":        math.Cosh,
	"tanh":        math.Tanh,
	"asinh":       math.Asinh,
	"acosh":       math.Acosh,
	"atanh":       math.Atanh,
	"erf":         math.Erf,
	"erfc":        math.Erfc,
	"erfinv":      math.Erfinv,
	"erfcinv":     math.Erfcinv,
	"j0":          math.J0,
	"j1":          math.J1,
	"y0":          math.Y0,
	"y1":          math.Y1,
	"pow10":       func(x float64) float64 { return math.Pow(10, x) },
	"factorial":   func(x float64) float64 { return math.Round(math.Gamma(x + 1)) },
	"rand":        func(x float64) float64 { return rand.Float64() * x },
}

var plainFunctions = map[string]function{
	"not":     infallible("?", func(a arguments) value.Value { return value.OfBool(!a[0].Truthy()) }),
	"string":  infallible("?", func(a arguments) value.Value { return value.OfString(a[0].Text()) }),
	"json":    infallible("?", func(a arguments) value.Value { return value.OfString(a[0].String()) }),
	"number":  {takes: "?", run: number},
	"default": infallible("??", func(a arguments) value.Value { return a[max(0, slices.IndexFunc(a, notNull))] }),
	"now":     {takes: "?", optional: 1, run: func(arguments) (value.Value, error) { return value.OfInt(time.Now().Unix()), nil }},
	"rfc3339": infallible("n", func(a arguments) value.Value {
		return value.OfString(time.Unix(int64(a[0].Float()), 0).UTC().Format(time.RFC3339))
	}),
	"randint": {takes: "i", run: randomInt},

	"upper":      textual(strings.ToUpper),
	"lower":      textual(strings.ToLower),
	"trim":       textual(strings.TrimSpace),
	"urlencode":  textual(escapeURL),
	"b64encode":  textual(func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }),
	"b64encoden": textual(func(s string) string { return base64.RawStdEncoding.EncodeToString([]byte(s)) }),
	"b64decode": {takes: "s", run: func(a arguments) (value.Value, error) {
		decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(a[0].Text(), "=\n"))
		return value.OfString(string(decoded)), err
	}},
	"contains":  predicate(strings.Contains),
	"hasprefix": predicate(strings.HasPrefix),
	"hassuffix": predicate(strings.HasSuffix),
	"index":     infallible("ss", func(a arguments) value.Value { return value.OfInt(int64(strings.Index(a[0].Text(), a[1].Text()))) }),
	"split":     {takes: "ss", run: split},
	"replace":   {takes: "sss", run: replace},
	"substr":    {takes: "sii", optional: 1, run: substring},
}

// listFunctions operate on arrays. If their first argument is a path that can match several values, they always get an
// array, even when it matches one value or none.
var listFunctions = map[string]function{
	"list":   infallible("?", func(a arguments) value.Value { return list(a[0]) }),
	"length": infallible("?", func(a arguments) value.Value { return length(a[0]) }),
	"size":   infallible("?", func(a arguments) value.Value { return value.OfInt(int64(len(a[0].Items()))) }),
	"first":  infallible("?", func(a arguments) value.Value { return itemAt(a[0], 0) }),
	"last":   infallible("?", func(a arguments) value.Value { return itemAt(a[0], -1) }),
	"sum":    {takes: "a", run: sum},
	"avg": {takes: "a", run: func(a arguments) (value.Value, error) {
		all, err := sum(a)
		return value.OfFloat(all.Float() / float64(max(1, len(a[0].Items())))), err
	}},
	"join":    {takes: "as", run: join},
	"reverse": infallible("?", reverse),
}

func call(name string, args []term) (term, error) {
	f, known := plainFunctions[name]
	if compute, ok := maths[name]; ok {
		f = function{takes: "n", run: func(a arguments) (value.Value, error) { return finite(compute(a[0].Float())) }}
		known = true
	}
	if slices.Contains([]string{"abs", "ceil", "floor", "round", "roundtoeven", "trunc"}, name) {
		f.run = keepDigits(name, f.run)
	}
	if onLists, ok := listFunctions[name]; ok {
		f, known = onLists, true
		if len(args) > 0 && args[0].path != nil && args[0].path.plural {
			route := args[0].path
			args[0] = term{eval: func(s scope) (value.Value, error) {
				found, err := route.matches(s)
				return value.OfArray(found), err
			}}
		}
	}
	switch {
	case name == "root":
		return term{eval: func(s scope) (value.Value, error) { return s.root, nil }}, nil
	case name == "key" || name == "parent":
		return term{}, fmt.Errorf("%s() is not available; write the path itself", name)
	case !known:
		return term{}, fmt.Errorf("there is no function %s", name)
	case len(args) > len(f.takes) || len(args) < len(f.takes)-f.optional:
		return term{}, fmt.Errorf("%s() takes %d arguments, not %d", name, len(f.takes), len(args))
	}
	return apply(name, f, args), nil
}

// keepDigits wraps a rounding function or abs, so that a large integer does not lose digits by being converted to a
// float64.
func keepDigits(name string, run func(arguments) (value.Value, error)) func(arguments) (value.Value, error) {
	return func(a arguments) (value.Value, error) {
		switch {
		case math.Abs(a[0].Float()) < 1<<53:
			return run(a)
		case name == "abs" && a[0].Float() < 0:
			return arithmetic("-")(value.OfInt(0), a[0])
		}
		return a[0], nil
	}
}

func apply(name string, f function, args []term) term {
	return term{eval: func(s scope) (result value.Value, err error) {
		given := make(arguments, len(args))
		for i, arg := range args {
			given[i], err = arg.eval(s)
			if err != nil {
				return result, err
			}
			if want := checkArgument(f.takes[i], given[i]); want != "" {
				return result, fmt.Errorf("%s() wants %s as argument %d, not %s", name, want, i+1, given[i].Kind().Phrase())
			}
		}
		result, err = f.run(given)
		if err != nil {
			return result, fmt.Errorf("%s(): %w", name, err)
		}
		return result, result.CheckLimits()
	}}
}

// checkArgument returns "" if v has the type that letter stands for in function.takes. Otherwise it describes that
// type.
func checkArgument(letter byte, v value.Value) string {
	_, whole := v.Int()
	switch {
	case letter == 's' && v.Kind() != value.String:
		return "a string"
	case letter == 'n' && v.Kind() != value.Number:
		return "a number"
	case letter == 'a' && v.Kind() != value.Array:
		return "an array"
	case letter == 'i' && !whole:
		return "a whole number"
	}
	return ""
}

// infallible defines a function that never returns an error.
func infallible(takes string, run func(arguments) value.Value) function {
	return function{takes: takes, run: func(a arguments) (value.Value, error) { return run(a), nil }}
}

func textual(change func(string) string) function {
	return infallible("s", func(a arguments) value.Value { return value.OfString(change(a[0].Text())) })
}

func predicate(test func(text, part string) bool) function {
	return infallible("ss", func(a arguments) value.Value { return value.OfBool(test(a[0].Text(), a[1].Text())) })
}

func notNull(v value.Value) bool { return !v.IsNull() }

// escapeURL escapes text so that it is valid both in a path segment and in a query.
func escapeURL(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func number(a arguments) (value.Value, error) {
	parsed, ok := value.ParseNumber(strings.TrimSpace(a[0].Text()))
	if !ok {
		return parsed, errors.New("its argument does not spell a number")
	}
	return parsed, nil
}

func randomInt(a arguments) (value.Value, error) {
	limit, _ := a[0].Int()
	if limit < 1 {
		return value.Value{}, errors.New("its argument must be at least 1")
	}
	return value.OfInt(rand.Int64N(limit)), nil
}

func list(v value.Value) value.Value {
	switch v.Kind() {
	case value.Array:
		return v
	case value.Null:
		return value.OfArray(nil)
	default:
		return value.OfArray([]value.Value{v})
	}
}

func length(v value.Value) value.Value {
	switch v.Kind() {
	case value.String:
		return value.OfInt(int64(utf8.RuneCountInString(v.Text())))
	case value.Boolean, value.Number:
		return value.OfInt(1)
	default:
		return value.OfInt(int64(len(v.Items())))
	}
}

func itemAt(v value.Value, index int64) value.Value {
	return append(appendSelected(nil, list(v), value.OfInt(index)), value.Value{})[0]
}

func sum(a arguments) (result value.Value, err error) {
	add := arithmetic("+")
	result = value.OfInt(0)
	for _, item := range a[0].Items() {
		result, err = add(result, item)
		if err != nil {
			break
		}
	}
	return result, err
}

func reverse(a arguments) value.Value {
	if a[0].Kind() == value.String {
		letters := []rune(a[0].Text())
		slices.Reverse(letters)
		return value.OfString(string(letters))
	}
	items := slices.Clone(list(a[0]).Items())
	slices.Reverse(items)
	return value.OfArray(items)
}

func split(a arguments) (value.Value, error) {
	const maxParts = 1 << 20
	if strings.Count(a[0].Text(), a[1].Text()) > maxParts {
		return value.Value{}, fmt.Errorf("that makes more than %d parts", maxParts)
	}
	var parts []value.Value
	for part := range strings.SplitSeq(a[0].Text(), a[1].Text()) {
		parts = append(parts, value.OfString(part))
	}
	return value.OfArray(parts), nil
}

func join(a arguments) (value.Value, error) {
	var joined strings.Builder
	for i, item := range a[0].Items() {
		if i > 0 {
			joined.WriteString(a[1].Text())
		}
		joined.WriteString(item.Text())
		if joined.Len() > value.MaxSize {
			return value.Value{}, value.ErrTooLarge
		}
	}
	return value.OfString(joined.String()), nil
}

func replace(a arguments) (value.Value, error) {
	text := a[0].Text()
	old := a[1].Text()
	with := a[2].Text()
	if strings.Count(text, old)*len(with) > value.MaxSize {
		return value.Value{}, value.ErrTooLarge
	}
	return value.OfString(strings.ReplaceAll(text, old, with)), nil
}

// substring counts in bytes and not characters, to agree with index(). In text, a bound that falls inside a character
// moves to its start, so that neighbouring pieces still add up to the whole.
func substring(a arguments) (value.Value, error) {
	text := a[0].Text()
	size := int64(len(text))
	start, _ := a[1].Int()
	if start < 0 {
		start = max(0, start+size)
	}
	start = min(start, size)
	end := size
	if len(a) > 2 {
		count, _ := a[2].Int()
		end = start + max(0, min(count, size-start))
	}
	if utf8.ValidString(text) {
		start = characterStart(text, start)
		end = characterStart(text, end)
	}
	return value.OfString(text[start:end]), nil
}

func characterStart(text string, at int64) int64 {
	for at < int64(len(text)) && !utf8.RuneStart(text[at]) {
		at--
	}
	return at
}
